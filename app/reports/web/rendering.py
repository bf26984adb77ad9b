"""The templates' environment, in which every value is text: never markup, never a control."""

import hashlib
import re
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from rich import filesize

from app.judging.files import noun, only_in
from app.judging.kept import bundle_name
from app.judging.problems import by_cause
from app.reports import baseline_text, build_phrases, cause_text, job_phrases, waiver_text
from app.reports.comparison_text import headline
from app.reports.terminal import printable
from app.reports.web import findings, permutation, units, words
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
        cause_text=cause_text,
        waiver_text=waiver_text,
        by_cause=by_cause,
        bundle_name=bundle_name,
        headline=headline,
        noun=noun,
        only_in=only_in,
        findings=findings,
        draw_permutation=permutation.draw,
        marked_words=words.marked,
        marked_diff=words.marked_diff,
        marked_names=words.with_names,
        static_text=partial(_static_text, folders),
        static_url=partial(_static_url, folders),
    )
    made.filters.update(
        ago=units.ago,
        clipped=clipped,
        counted=counted,
        duration=units.duration,
        listed=listed,
        moment=units.moment,
        number="{:,}".format,
        percent=units.percent,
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
