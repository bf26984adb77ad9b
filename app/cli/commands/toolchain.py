"""`shaderaudit toolchain`: lists, adds, installs and removes the compilers of this machine."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from app.cli.parsing import CommandParser
from app.reports.terminal import Line, Style, print_json, print_lines
from workers.compilers.families import FAMILIES
from workers.errors import ToolchainError
from workers.toolchains import registry
from workers.toolchains.toolchain import Toolchain


def configure(parser: CommandParser) -> None:
    listing, adding, installing, removing = parser.subcommands(
        list=list_toolchains, add=add, install=install_release, remove=remove
    )
    listing.add_format()
    for named in (adding, removing):
        named.add_argument("name", metavar="NAME", help="The first word of its commands.")
    option = adding.add_argument
    option("path", type=Path, metavar="PATH", help="An executable, or a compiler's library.")
    option("--image", help="A container image, in which PATH is then found.")
    option("--family", choices=FAMILIES, help="How it reads arguments, if its name does not tell.")
    option(
        "--with",
        dest="extras",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="A file or folder that it needs and that is not found by itself.",
    )
    installable = [name for name, family in FAMILIES.items() if family.releases]
    option = installing.add_argument
    option("compiler", choices=installable, help="The compiler to install.")
    option("release", metavar="VERSION", help="A release, such as 1.9.2607.")
    option("--name", help="Its name, instead of COMPILER-VERSION.")
    option("--url", help="A mirror, or a release that we do not know.")
    option("--sha256", metavar="SUM", help="The sum of such a release.")


def list_toolchains(given: Namespace) -> None:
    """Show each toolchain, with its version and the digest of its files."""
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(_describe, registry.load_toolchains().values()))
    if given.format == "json":
        print_json({"toolchains": rows})
    elif rows:
        print_lines(_table(rows))
    else:
        print("No compiler was found. Try `shaderaudit toolchain add --help`.", file=sys.stderr)


def add(given: Namespace) -> None:
    """Register a compiler under a name."""
    added = registry.add(
        given.name,
        given.path,
        family=FAMILIES.get(given.family),
        image=given.image,
        extras=given.extras,
    )
    print_lines(_table([_describe(added)]))


def install_release(given: Namespace) -> None:
    """Download a compiler's release from its makers, check its sum, and register it."""
    from workers.toolchains.install import install

    print_lines([Line(f"Installing {given.compiler} {given.release}")], sys.stderr)
    toolchain = install(
        FAMILIES[given.compiler], given.release, name=given.name, url=given.url, sha256=given.sha256
    )
    print_lines(_table([_describe(toolchain)]))
    if toolchain.name != given.compiler:
        advice = (
            f"Start commands with {toolchain.name}, or install it with `--name {given.compiler}`."
        )
        print(advice, file=sys.stderr)


def remove(given: Namespace) -> None:
    """Forget a toolchain that was added, or delete one that was installed."""
    registry.remove(given.name)


def _describe(toolchain: Toolchain) -> dict[str, str | None]:
    row: dict[str, str | None] = {
        "name": toolchain.name,
        "family": toolchain.family.name,
        "path": str(toolchain.path),
        "image": toolchain.image,
    }
    try:
        return row | toolchain.identity().model_dump() | {"error": None}
    except ToolchainError as error:
        return row | {"version": None, "digest": None, "error": str(error)}


def _table(rows: list[dict[str, str | None]]) -> Iterator[Line]:
    names, versions = (max(len(row[key] or "") for row in rows) for key in ("name", "version"))
    for row in rows:
        name = (f"{row['name']:{names}}  ", Style.BOLD)
        place = f"{row['path']} in {row['image']}" if row["image"] else f"{row['path']}"
        if row["error"]:
            yield Line(name, (row["error"], Style.RED))
        else:
            yield Line(
                name, f"id {row['digest']:.12}  {row['version']:{versions}}  ", (place, Style.DIM)
            )
