"""Reads the builds that users already have, and picks the files that they need."""
