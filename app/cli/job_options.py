"""The inputs and options that `check` and `submit` share, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from app.judging.policy import FailOn
from app.reports.forms import Format
from workers.commands.words import family
from workers.model.request import MAX_RUNS, Variation

_COMMAND = "shaderaudit.command"


def _option(panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, show_default=False, **settings)


_INPUTS, _AUDIT, _OUTPUTS = "Inputs", "Audit", "Outputs"


@dataclass(frozen=True, kw_only=True)
class JobArguments:
    command: list[str]
    """What follows `--`."""
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="INPUT | -- COMMAND",
            show_default=False,
            help="A manifest (shaderaudit.toml by default), a file of commands, - for stdin, "
            "a compile_commands.json or a ShaderMake .cfg.",
        ),
    ] = None

    root: Annotated[
        Path | None, _option(_INPUTS, help="The folder that holds all that the builds read.")
    ] = None
    directory: Annotated[
        Path | None,
        _option(_INPUTS, "--directory", "-C", help="Where commands run, if not beside the input."),
    ] = None
    recorded_root: Annotated[
        str | None,
        _option(_INPUTS, metavar="PATH", help="Where the root was when the commands were written."),
    ] = None
    flags: Annotated[
        list[str] | None, _option(_INPUTS, metavar="FLAGS", help="Added to every build.")
    ] = None
    include: Annotated[
        list[str] | None,
        _option(
            _INPUTS, "--include", "-I", metavar="PATH", help="An include path for every build."
        ),
    ] = None
    define: Annotated[
        list[str] | None,
        _option(_INPUTS, "--define", "-D", metavar="NAME[=VALUE]", help="A macro for every build."),
    ] = None
    shader_model: Annotated[
        str | None, _option(_INPUTS, metavar="6_6", help="For a ShaderMake config; 6_5 by default.")
    ] = None
    toolchain: Annotated[
        str | None, _option(_INPUTS, metavar="NAME", help="Used in place of the commands' own.")
    ] = None
    upload: Annotated[
        list[str] | None,
        _option(_INPUTS, metavar="PATTERN", help="More files that builds need, from the root."),
    ] = None
    exclude: Annotated[
        list[str] | None, _option(_INPUTS, metavar="PATTERN", help="Files that builds may not see.")
    ] = None
    dry_run: Annotated[
        bool, _option(_INPUTS, "--dry-run", help="List the builds and their files, and stop.")
    ] = False

    runs: Annotated[
        int | None, _option(_AUDIT, min=2, max=MAX_RUNS, help="Runs of each build; 2 by default.")
    ] = None
    vary: Annotated[
        list[str] | None,
        _option(_AUDIT, metavar="WHAT", help=f"Any of {', '.join(Variation)}; or all."),
    ] = None
    same_process: Annotated[
        bool, _option(_AUDIT, "--same-process", help="Also repeat in one process (library DXC).")
    ] = False
    lint: Annotated[bool, _option(_AUDIT, "--lint", help="Lint the job's modules together.")] = (
        False
    )
    fail_on: Annotated[
        FailOn | None, _option(_AUDIT, help="The mildest impact that fails; any by default.")
    ] = None
    against_toolchain: Annotated[
        str | None, _option(_AUDIT, metavar="NAME", help="Compare with this toolchain's outputs.")
    ] = None
    against_flags: Annotated[
        list[str] | None,
        _option(_AUDIT, metavar="FLAGS", help="Compare with the outputs that these flags give."),
    ] = None
    timeout: Annotated[
        int | None, _option(_AUDIT, help="Seconds that one step may take; 300 by default.")
    ] = None
    suspect_runs: Annotated[
        int | None,
        _option(
            _AUDIT, help="Runs of each build once its toolchain shows a problem; 8 by default."
        ),
    ] = None
    extra_runs: Annotated[
        int | None, _option(_AUDIT, help="The most such runs in a job; 0 turns them off.")
    ] = None
    diagnosis_seconds: Annotated[
        int | None, _option(_AUDIT, help="Time for finding causes; 120 by default, 0 for none.")
    ] = None

    form: Annotated[Format, _option(_OUTPUTS, "--format", help="The form on stdout.")] = Format.TEXT
    report: Annotated[
        list[str] | None,
        _option(_OUTPUTS, metavar="[FORM=]FILE", help="Also write the report here. Repeatable."),
    ] = None
    save: Annotated[
        Path | None, _option(_OUTPUTS, help="A folder for the outputs that differ, and bundles.")
    ] = None


class _TakesCommand(TyperCommand):
    """The parser would drop `--`, which is all that tells a command from a file's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[own + 1 :]
        if own == len(args) - 1:
            ctx.fail("A command must follow `--`.")
        if own == len(args) > 1 and family(args[0]) and not Path(args[0]).is_dir():
            ctx.fail(f"Put `--` before the command: {ctx.command_path} -- {args[0]} ...")
        return super().parse_args(ctx, args[:own])


def job_command(cli: typer.Typer) -> Callable[[Callable[..., None]], None]:
    """Registers a function that takes `JobArguments`, then keyword options of its own."""

    def register(function: Callable[..., None]) -> None:
        shared = [*inspect.signature(JobArguments).parameters.values()][1:]
        own = [*inspect.signature(function).parameters.values()][1:]

        def command(ctx: typer.Context, **values: Any) -> None:
            given = {parameter.name: values.pop(parameter.name) for parameter in shared}
            function(JobArguments(command=ctx.meta[_COMMAND], **given), **values)

        parameters = [inspect.signature(command).parameters["ctx"], *shared, *own]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        cli.command(function.__name__, cls=_TakesCommand, help=function.__doc__)(command)

    return register
