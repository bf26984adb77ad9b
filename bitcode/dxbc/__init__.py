"""Direct3D shader containers, and the PDBs that wrap them."""
