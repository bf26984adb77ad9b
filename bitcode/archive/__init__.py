"""Files that hold named files: zip, tar, `ar` and clang's offload bundles."""
