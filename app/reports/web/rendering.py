"""The templates' environment, in which every value is text: never markup, never a control."""

import hashlib
import math
import re
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from rich import filesize

from app.model.outputs import bundle_name
from app.model.problems import by_cause
from app.reports import (
    baseline_text,
    build_phrases,
    cause_text,
    job_phrases,
    note_text,
    omissions,
    waiver_text,
)
from app.reports.comparison_text import headline
from app.reports.terminal import printable
from app.reports.web import findings, permutation
from app.reports.web.findings import marked, marked_diff, with_names
from bitcode.wording import clipped, counted, listed

MAX_TEXT_CHARACTERS = 70_000


@cache
def environment(*more: Path) -> Environment:
    """Finds files in the `templates` and `static` folders of this package and of `more`."""
    folders = (Path(__file__).parent, *more)
    made = Environment(
        loader=FileSystemLoader([folder / "templates" for folder in folders]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals.update(
        build_phrases=build_phrases,
        job_phrases=job_phrases,
        baseline_text=baseline_text,
        omissions=omissions,
        note_text=note_text,
        cause_text=cause_text,
        waiver_text=waiver_text,
        by_cause=by_cause,
        bundle_name=bundle_name,
        headline=headline,
        findings=findings,
        draw_permutation=permutation.draw,
        marked_words=marked,
        marked_diff=marked_diff,
        marked_names=with_names,
        static_text=partial(_static_text, folders),
        static_url=partial(_static_url, folders),
    )
    made.filters.update(
        ago=ago,
        clipped=clipped,
        counted=counted,
        duration=duration,
        listed=listed,
        moment=moment,
        number="{:,}".format,
        percent=percent,
        sentence=lambda text: text[:1].upper() + text[1:],
        short=lambda digest: digest[: job_phrases.SHORT_DIGEST],
        size=filesize.decimal,
        split_at_code=re.compile("`([^`\n]+)`").split,
    )
    made.tests["web_address"] = re.compile("https?://").match
    return made


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(clipped(value, MAX_TEXT_CHARACTERS), keep_lines=True)
    return "" if value is None else value


@cache
def _static_text(folders: tuple[Path, ...], name: str) -> Markup:
    paths = (folder / "static" / name for folder in folders)
    return Markup(next(filter(Path.exists, paths)).read_text("utf-8"))


@cache
def _static_url(folders: tuple[Path, ...], name: str) -> str:
    """The query changes with the file, so an upgrade never meets a browser's stale copy."""
    digest = hashlib.sha256(_static_text(folders, name).encode()).hexdigest()
    return f"/static/{name}?v={digest[:8]}"


_SPANS = (("day", 86_400), ("hour", 3600), ("minute", 60))
_MAX_SECONDS_AGO = 14 * 86_400


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if seconds > _MAX_SECONDS_AGO:
        return f"{time:%Y-%m-%d}"
    for name, span in _SPANS:
        if (count := int(seconds // span)) > 0:
            return f"{count} {name}{'s' * (count > 1)} ago"
    return "just now"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def percent(share: float) -> str:
    """Rounded down, so that one varying build in 100,000 does not read as 100%."""
    return f"{math.floor(round(share * 10_000, 6)) / 100:g}%"
