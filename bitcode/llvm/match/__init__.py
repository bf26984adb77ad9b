"""Finds a one-to-one mapping between two graphs, and checks it."""
