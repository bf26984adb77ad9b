"""What `diff` adds to the `bitcode` library: files on disk, folders, policy and report forms."""
