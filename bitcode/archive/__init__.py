"""Archives as `ar` writes them: `.a`, `.rlib` and `.lib`."""
