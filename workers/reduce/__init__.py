"""Shrinks a build that differs from itself to a small input with the same problem."""
