"""The manual's links, its generated page, and the command lines that it shows."""

import re
import runpy
import shlex

import pytest
from markdown_it import MarkdownIt

from app.cli.commands import COMMANDS, make_parser
from tests.support.tools import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def links(page):
    """Gives the file and the anchor of each link or image that stays in the repository."""
    for token in tokens(page):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """Gives the anchors that GitHub makes of the headings."""
    found = tokens(page)
    titles = (found[n + 1].content for n, each in enumerate(found) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def parser():
    return make_parser()


@each_page
def test_its_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_links_to_every_page():
    assert {target for target, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_the_option_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "option_reference.py"))

    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/option_reference.py"


@each_page
def test_the_commands_in_its_shell_blocks_have_those_options(page, parser):
    command = re.compile(rf"\bshaderaudit ((?:{'|'.join(COMMANDS)})\b[^\n|&<>#'`)]*)")
    for token in tokens(page):
        if token.type == "fence" and token.info in ("sh", "console"):
            for line in command.findall(token.content.replace("\\\n", " ")):
                words = shlex.split(line.replace(" ID", " 1"))
                assert "run" in parser.parse_args(words)
