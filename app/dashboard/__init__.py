"""The pages that people read."""

from fastapi import FastAPI


def install(app: FastAPI) -> None:
    """Adds the pages and their static files."""
