"""Turns the records of a module into a graph, in which ids have become references."""
