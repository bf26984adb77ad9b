"""Runs a whole build more than once, and finds the actions that are at fault for what differs."""
