"""The routes, by page."""
