"""The Celery worker, and how it talks to the API."""
