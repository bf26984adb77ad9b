"""Signed statements that builds are reproducible: in-toto statements in DSSE envelopes."""
