"""Runs builds on Windows, each command in a job object."""
