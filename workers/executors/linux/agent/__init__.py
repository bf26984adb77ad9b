"""The program inside every sandbox. It imports only itself and the standard library."""
