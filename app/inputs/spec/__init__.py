"""The job spec: what users write in a manifest or send to the API."""
