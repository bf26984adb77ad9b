"""Runs untrusted compiles where they see nothing of the host and leave nothing behind."""
