"""The pages that people read. `views` and `templates` also make the HTML report, with no server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI


def install(app: "FastAPI") -> None:
    """Adds the pages and their static files."""
    from app.dashboard.site import add_site

    add_site(app)
