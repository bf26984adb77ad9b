"""ELF object files, shared libraries and AMDGPU code objects."""
