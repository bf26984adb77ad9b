"""The HTTP API: thin routes over `app.service`."""
