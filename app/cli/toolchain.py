"""`shaderaudit toolchain`: lists, adds, installs and removes the compilers of this machine."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.listing import Form, FormOption, print_json
from app.reports.terminal import Line, Style, print_lines
from workers.commands.words import Family
from workers.toolchains import registry
from workers.toolchains.errors import ToolchainError
from workers.toolchains.toolchain import Toolchain

commands = typer.Typer(no_args_is_help=True, help="Manage the compilers that builds may name.")
cli = typer.Typer()
cli.add_typer(commands, name="toolchain")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The first word of its commands.")]


@commands.command("list")
def list_toolchains(form: FormOption = Form.TEXT) -> None:
    """Show each toolchain, with its version and the digest of its files."""
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(_describe, registry.load_toolchains().values()))
    if form is Form.JSON:
        print_json({"toolchains": rows})
    elif rows:
        print_lines(_table(rows))
    else:
        print("No compiler was found. Try `shaderaudit toolchain add --help`.", file=sys.stderr)


@commands.command()
def add(
    name: Name,
    path: Annotated[Path, typer.Argument(help="An executable, or a libdxcompiler.so.")],
    image: Annotated[
        str | None, typer.Option(help="A container image, in which PATH is then found.")
    ] = None,
    family: Annotated[
        Family | None, typer.Option(help="How it reads its arguments, if its name does not tell.")
    ] = None,
) -> None:
    """Register a compiler under a name."""
    print_lines(_table([_describe(registry.add(name, path, family=family, image=image))]))


@commands.command()
def install(
    compiler: Annotated[Literal["dxc"], typer.Argument(help="The only one is dxc.")],
    version: Annotated[str, typer.Argument(help="A release, such as 1.9.2607.")],
    name: Annotated[str | None, typer.Option(help="Its name, instead of dxc-VERSION.")] = None,
    url: Annotated[str | None, typer.Option(help="A mirror, or a release we do not know.")] = None,
    sha256: Annotated[str | None, typer.Option(help="The sum of such a release.")] = None,
) -> None:
    """Download Microsoft's release of DXC, check its sum, and register it."""
    from workers.toolchains.install import install_dxc

    print_lines([Line(f"Installing {compiler} {version}")], sys.stderr)
    toolchain = install_dxc(version, name=name, url=url, sha256=sha256)
    print_lines(_table([_describe(toolchain)]))
    if toolchain.name != "dxc":
        advice = f"Start commands with {toolchain.name}, or install it with `--name dxc`."
        print(advice, file=sys.stderr)


@commands.command()
def remove(name: Name) -> None:
    """Forget a toolchain that was added, or delete one that was installed."""
    registry.remove(name)


def _describe(toolchain: Toolchain) -> dict[str, str | None]:
    row: dict[str, str | None] = {
        "name": toolchain.name,
        "family": toolchain.family,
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
                name, f"{row['digest']:.12}  {row['version']:{versions}}  ", (place, Style.DIM)
            )
