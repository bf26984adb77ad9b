"""Watches processes, and the files that they read and write.

The agent imports it inside every sandbox, so it uses only the standard library.
"""
