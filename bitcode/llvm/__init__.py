"""LLVM bitcode, in the order that data flows: roles, resolve, match, explain."""
