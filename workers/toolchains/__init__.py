"""The compilers that builds may name: where they are, what they need and who they are."""
