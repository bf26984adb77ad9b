"""Runs a real build, writes down its actions, and compares two such recordings."""
