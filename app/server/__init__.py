"""What `serve` runs: the API, the dashboard and the background threads in one process."""
