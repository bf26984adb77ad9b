"""Builds, runs and results as plain data, which imports on any system."""
