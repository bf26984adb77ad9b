"""A job's report, its builds and its problems, as plain data."""
