"""`shaderaudit inspect`: shows what artifacts hold, and lints them together."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import bitcode
from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.parsing import CommandParser
from app.diffing.artifacts import open_artifact
from app.reports.terminal import Line, Style, print_json, print_lines, printable
from bitcode.inspection import Inspection, Section
from bitcode.wording import counted, listed

_NAME_WIDTH, _MAX_NAME_WIDTH = 26, 70
_VISIBLE = bytes(range(32, 127))


def configure(parser: CommandParser) -> None:
    parser.runs(inspect).add_format()
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="An artifact.")
    parser.add_argument("--records", action="store_true", help="Show every record.")


def inspect(given: Namespace) -> int:
    """Show the parts, blocks and records of artifacts, and lint them together."""
    inspections: list[Inspection] = []
    troubles: list[str] = []
    for path in given.files:
        try:
            with open_artifact(path) as content:
                inspections.append(bitcode.inspect(content, str(path), records=given.records))
        except bitcode.BitcodeError as error:
            troubles.append(f"cannot inspect {path}: {error}")
        except TroubleError as error:
            troubles.append(str(error))
    lints = bitcode.lint(inspection.facts for inspection in inspections)

    if given.format == "json":
        print_json({"files": [*map(_document, inspections)], "lints": [*map(asdict, lints)]})
    else:
        print_lines(line for inspection in inspections for line in _lines(inspection))
        print_lines(Line((f"✗ {lint.rule}", Style.RED), "   ", lint.summary) for lint in lints)
    if troubles:
        raise TroubleError("\n".join(troubles))
    return DIFFERENT if lints else PASSED


def _document(inspection: Inspection) -> dict[str, object]:
    return {
        "path": inspection.path,
        "format": inspection.format,
        "record_count": inspection.record_count,
        "sections": [*map(asdict, inspection.sections)],
    }


def _lines(inspection: Inspection) -> Iterator[Line]:
    held = sum(bool(section.format) for section in inspection.sections)
    totals = [counted(inspection.record_count, "record")] * bool(
        inspection.record_count or not held
    )
    totals += [counted(held, "member")] * bool(held)
    yield Line((inspection.path, Style.BOLD), f"   {inspection.format}, {', '.join(totals)}")
    width = max([_NAME_WIDTH, *_member_widths(inspection.sections, 2)])
    for section in inspection.sections:
        yield from _section_lines(section, 2, min(width, _MAX_NAME_WIDTH))


def _member_widths(sections: Sequence[Section], indent: int) -> Iterator[int]:
    for section in (section for section in sections if section.format):
        yield indent + len(section.name)
        yield from _member_widths(section.sections, indent + 2)


class _Records(Line):
    """Many lines as one, since a large module has a quarter of a million."""

    def __init__(self, records: Sequence[str], indent: int) -> None:
        separator = "\n" + " " * indent
        text = separator.join(records)
        # Plain ASCII is safe if its only control characters are the line breaks that we put in.
        if not text.isascii() or len(text.encode().translate(None, _VISIBLE)) >= len(records):
            text = separator.join(map(printable, records))
        self.spans = ((" " * indent, Style.PLAIN), (text, Style.PLAIN))


def _section_lines(section: Section, indent: int, width: int) -> Iterator[Line]:
    commonest = sorted(section.record_counts, key=lambda item: -item[1])
    yield Line(
        (section.name.ljust(width - indent), Style.CYAN),
        f" {section.size:>9,} B   ",
        f"{section.format}  " if section.format else "",
        (section.error, Style.RED),
        (listed(f"{count:,} {record}" for record, count in commonest), Style.DIM),
        indent=indent,
    )
    if section.records:
        yield _Records(section.records, indent + 2)
    for inner in section.sections:
        yield from _section_lines(inner, indent + 2, width)
