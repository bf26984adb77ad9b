"""Turns results into what templates draw. Nothing here knows of HTTP or the database."""
