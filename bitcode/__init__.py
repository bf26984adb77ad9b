"""What is in an artifact and how two differ: bytes in, plain data out, no I/O."""
