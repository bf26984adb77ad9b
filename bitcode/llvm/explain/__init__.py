"""Puts what differs into findings, in the user's names."""
