"""What `diff` does beyond one pair of files: folders, policy and report forms."""
