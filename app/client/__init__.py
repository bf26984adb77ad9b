"""What `check` and `submit` do with a job: audit it here or send it, and hand out its report."""
