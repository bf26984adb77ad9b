"""LLVM's bitstream container: bits in, blocks and records out. It knows nothing of IR."""
