"""Runs each build several times and says whether its outputs agree."""
