"""Runs a real build, and writes down the compiles that it makes."""
