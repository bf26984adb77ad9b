"""What we know of each family of compilers, with one module for each."""
