"""Declares the options that `check`, `submit` and `rebuild` share."""

import re
from argparse import ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any

from app.cli.parsing import CommandParser, number, one_of
from app.policy import FailOn
from app.reports.forms import Format
from workers.model.conditions import DEFAULT_VARIATIONS, Variation
from workers.model.request import MAX_RUNS

SPEC_KEYS = (
    "runs",
    "timeout",
    "suspect_runs",
    "extra_runs",
    "diagnosis_seconds",
    "same_process",
    "lint",
    "against_shipped",
    "root_at",
    "strict",
)
"""The options that, when they are given, replace the spec's key of the same name."""

_SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
_FOLDER: dict[str, Any] = {"type": Path, "metavar": "FOLDER"}


def _repeated(metavar: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar}


def assignment(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{word!r} is not of the form NAME=VALUE")
    return name, value


def _shard(word: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", word)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise ArgumentTypeError(f"{word!r} is not a shard: of four, they are 1/4 to 4/4")
    return int(found[1]), int(found[2])


def add_job_options(parser: CommandParser) -> None:
    """Adds the options of a job that repeats commands one by one: `check` and `submit`."""
    parser.take_command()
    parser.usage = "%(prog)s [OPTION...] [INPUT... | -- COMMAND...]"
    parser.add_argument(
        "inputs",
        nargs="*",
        type=Path,
        metavar="INPUT",
        help="A recording, a manifest (shaderaudit.toml by default), a file of commands, "
        "- for stdin, a compile_commands.json, a .vcxproj, a .tlog or a ShaderMake .cfg; "
        "or shaders with embedded source, or a pack or folder that holds them.",
    )

    add = parser.add_argument_group("inputs").add_argument
    add("--root", **_FOLDER, help="The folder that holds all that the builds read.")
    add("-C", "--directory", **_FOLDER, help="Where commands run, if not beside the input.")
    add("--recorded-root", metavar="PATH", help="Where the root was when commands were written.")
    add("--flags", **_repeated("FLAGS"), help="Added to every build.")
    add("-I", "--include", **_repeated("PATH"), help="An include path for every build.")
    add("-D", "--define", **_repeated("NAME[=VALUE]"), help="A macro for every build.")
    add("--env", **_repeated("NAME=VALUE"), type=assignment, help="A variable for every build.")
    add("--multiply", **_SWITCH, help="In a file of commands, take {0,1} for two builds.")
    add("--configuration", metavar="NAME", help="For a .vcxproj; Release by default.")
    add("--platform", metavar="NAME", help="For a .vcxproj; x64 by default.")
    add(
        "--property",
        **_repeated("NAME=VALUE"),
        type=assignment,
        help="An MSBuild property for a .vcxproj.",
    )
    add("--shader-model", metavar="6_6", help="For a ShaderMake config; 6_5 by default.")
    add("--toolchain", metavar="NAME", help="Used in place of the commands' own.")
    add("--upload", **_repeated("PATTERN"), help="More files that builds need, from the root.")
    add("--exclude", **_repeated("PATTERN"), help="Files that builds may not see.")
    add("--dry-run", **_SWITCH, help="List the builds and their files, and stop.")

    add = parser.add_argument_group("some of the builds").add_argument
    add("--only", **_repeated("PATTERN"), help="Those whose name or source matches. Repeatable.")
    add("--sample", **number(1), help="So many, spread over the source files.")
    add("--seed", **number(0), default=0, help="Chooses another sample; 0 by default.")
    add("--shard", type=_shard, metavar="I/N", help="One of N even shares, from 1/N.")

    add_audit_options(parser)

    add = parser.add_argument_group("repeating each command").add_argument
    strict = "Whether a compile that could not be audited exits 2; it does by default."
    add("--strict", action=BooleanOptionalAction, help=strict)
    add("--root-at", metavar="PATH", help="Where builds see the source root; /src by default.")
    add("--same-process", **_SWITCH, help="Also repeat in one process (library DXC).")
    add("--lint", **_SWITCH, help="Lint the job's modules together.")
    add("--against-toolchain", metavar="NAME", help="Compare with this toolchain's outputs.")
    add("--against-flags", **_repeated("FLAGS"), help="Compare with the outputs of these flags.")
    add("--suspect-runs", **number(0), help="Runs once a toolchain shows a problem; 8 by default.")
    add("--extra-runs", **number(0), help="The most such runs in a job; 0 turns them off.")


def add_audit_options(parser: CommandParser) -> None:
    """Adds the options that every job takes, `rebuild` too."""
    add = parser.add_argument_group("audit").add_argument
    add("--runs", **number(2, MAX_RUNS), help="Runs of each build; 2 by default.")
    add("--skip", **_repeated("PATTERN"), help="Rule commands out by name or program. Repeatable.")
    add("--ignore-output", **_repeated("PATTERN"), help="Written files not to compare. Repeatable.")
    more = ", ".join(each for each in Variation if each not in DEFAULT_VARIATIONS)
    usual = ", ".join(each for each in Variation if each in DEFAULT_VARIATIONS)
    varied = f"Also vary any of {more}; or all. Naming one of {usual} makes it required."
    add("--vary", **_repeated("WHAT"), help=varied)
    add("--fail-on", **one_of(FailOn), help="The mildest impact that fails; any by default.")
    add("--policy", type=Path, metavar="FILE", help="TOML with waivers and fail_on, for any input.")
    earlier = "A JSON report or, for submit, a branch. Only what it lacks then fails."
    add("--baseline", metavar="FILE_OR_BRANCH", help=earlier)
    add("--against-shipped", **_SWITCH, help="Compare with the files that your own build left.")
    add("--shipped-root", **_FOLDER, help="Compare with this release: a folder or a pack.")
    add("--timeout", **number(0), help="Seconds that one step may take; 300 by default.")
    add("--diagnosis-seconds", **number(0), help="Time to find causes; 120 by default, 0 for none.")

    add = parser.add_argument_group("outputs").add_argument
    add("--format", **one_of(Format), default="text", help="The form on stdout; text by default.")
    add("--verbose", action="store_true", help="Give the details that a short report leaves out.")
    add("--report", **_repeated("[FORM=]FILE"), help="Also write the report here. Repeatable.")
    add("--save", **_FOLDER, help="A folder for the outputs that differ, and bundles.")
    add("--save-outputs", **_FOLDER, help="A folder for the outputs that are reproducible.")
    add("--attest", type=Path, metavar="FILE", help="Write a signed statement of each pass.")
    add("--key", type=Path, metavar="FILE", help="Signs it; for submit, the service's by default.")
