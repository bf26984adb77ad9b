"""What the service does, as plain functions that routes and background threads call."""
