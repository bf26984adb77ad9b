"""Compiler command lines as people write them: their words, paths, inputs and outputs."""
