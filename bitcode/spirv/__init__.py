"""SPIR-V: the grammar, the reader, the matching of ids, and the check of that match."""
