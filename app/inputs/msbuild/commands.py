"""Makes the commands that Visual Studio would run for a project's shaders."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from app.inputs.catalog import compiler_within, is_source, may_compile
from app.inputs.logs import read_command_lines
from app.inputs.msbuild.expressions import UnevaluableError
from app.inputs.msbuild.project import Element, Item, MsBuildProject, parse_project
from app.inputs.shell import Invocation
from app.inputs.spec.document import SpecError
from app.model.scope import SkippedCommand
from workers.commands.words import split
from workers.compilers.arguments import CommandError
from workers.compilers.families import family_of, toolchain_name

_STAGES = {
    "vertex": "vs",
    "pixel": "ps",
    "geometry": "gs",
    "hull": "hs",
    "domain": "ds",
    "compute": "cs",
    "mesh": "ms",
    "amplification": "as",
    "library": "lib",
    "rootsignature": "rootsig",
    "effect": "fx",
    "texture": "tx",
}
_LISTINGS = {"assemblycode": "/Fc", "assemblycodeandhex": "/Fx"}
_EVENTS = ("PreBuildEvent", "CustomBuildStep", "PreLinkEvent", "PostBuildEvent")


@dataclass(slots=True)
class ProjectCommands:
    configuration: str
    """The one that was read, such as `Release|x64`."""
    invocations: list[Invocation] = field(default_factory=list)
    skipped: list[SkippedCommand] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What else was not read."""


def read_project(text: str, file: Path, properties: Mapping[str, str]) -> ProjectCommands:
    """Gives the commands of a project's shaders, custom builds and build events.

    The `properties` are as on MSBuild's command line, with `Configuration` and `Platform`.
    """
    top = parse_project(text, file)
    given = {name.lower(): value for name, value in properties.items()}
    chosen = _configuration(top, given.get("configuration"), given.get("platform"))
    found = ProjectCommands("|".join(chosen.values()))
    try:
        project = MsBuildProject(top, given | chosen)
        for item in project.items("FxCompile"):
            if not item.is_on("ExcludedFromBuild"):
                words = _command(item, project.place(item.element))
                found.invocations.append(Invocation(words, file.parent.as_posix()))
    except UnevaluableError as error:
        raise SpecError(f"{error.place}: {error}".removeprefix(": ")) from error
    _add_scripts(project, file, found)
    for target in project.targets_changing("FxCompile"):
        raise SpecError(
            f"{project.place(target)}: the target {target.attributes.get('name', '')} changes "
            "FxCompile items while the build runs: give its .tlog files or its log instead"
        )
    found.notes += [f"Passed over the optional import {path}." for path in project.passed_over]
    return found


def shader_compiler(profile: str) -> str:
    """Names the program that Visual Studio's FxCompile task runs for a profile such as `ps_6_0`."""
    return "dxc.exe" if re.search(r"^(?!rootsig)[a-z]+_[6-9]_", profile.lower()) else "fxc.exe"


def _configuration(top: Element, configuration: str | None, platform: str | None) -> dict[str, str]:
    """Of the pairs that the project lists and the user allows, takes the likeliest to ship."""
    entries = (entry for group in top.children for entry in group.children)
    listed = [
        entry.attributes.get("include", "").partition("|")[::2]
        for entry in entries
        if entry.kind == "projectconfiguration"
    ] or [(configuration or "Release", platform or "x64")]
    allowed = [
        (name, machine)
        for name, machine in listed
        if name.lower() == (configuration or name).lower()
        and machine.lower() == (platform or machine).lower()
    ]
    if not allowed:
        raise SpecError(
            f"it has no configuration {configuration or '*'}|{platform or '*'}: choose "
            f"--configuration and --platform from {', '.join(map('|'.join, listed[:50]))}"
        )
    name, machine = min(allowed, key=lambda pair: (pair[0] != "Release", pair[1] != "x64"))
    return {"configuration": name, "platform": machine}


def _command(item: Item, place: str) -> list[str]:
    def switch(setting: str, flag: str) -> list[str]:
        return [flag] * item.is_on(setting)

    def valued(setting: str, flag: str) -> list[str]:
        return [flag, value] if flag and (value := item.get(setting)) else []

    def each(setting: str, flag: str) -> Iterator[str]:
        return (word for value in item.values(setting) for word in (flag, value))

    source, stage, model = item.get("Identity"), item.get("ShaderType"), item.get("ShaderModel")
    if stage and stage.lower() not in _STAGES:
        raise SpecError(f"{place}: {source} has the ShaderType {stage}, which is not known")
    try:
        more = split(f"task.exe {item.get('AdditionalOptions')}")[1:]
    except CommandError as error:
        raise SpecError(f"{place}: AdditionalOptions of {source}: {error}") from error
    version = model.replace(".", "_").removeprefix("rootsig_")
    # A library of shader model 6.3 or later is the one kind that needs no type.
    profile = f"{_STAGES[stage.lower()] if stage else 'lib'}_{version}"
    has_profile = any(re.match(r"[-/]T", word) for word in more)
    return [
        shader_compiler(profile),
        *each("AdditionalIncludeDirectories", "/I"),
        *switch("SuppressStartupBanner", "/nologo"),
        *switch("TreatWarningAsError", "/WX"),
        *valued("EntryPointName", "/E"),
        *(() if has_profile and not stage else ("/T", profile)),
        *switch("AllResourcesBound", "/all_resources_bound"),
        *switch("EnableUnboundedDescriptorTables", "/enable_unbounded_descriptor_tables"),
        *valued("SetRootSignature", "/setrootsignature"),
        *each("PreprocessorDefinitions", "/D"),
        *valued("HeaderFileOutput", "/Fh"),
        *valued("ObjectFileOutput", "/Fo"),
        *valued("AssemblerOutputFile", _LISTINGS.get(item.get("AssemblerOutput").lower(), "")),
        *valued("VariableName", "/Vn"),
        *switch("DisableOptimizations", "/Od"),
        *switch("EnableDebuggingInformation", "/Zi"),
        *more,
        source,
    ]


def _add_scripts(project: MsBuildProject, file: Path, found: ProjectCommands) -> None:
    """Adds the commands that the project spells out itself, any of which may be a compile."""
    try:
        items = project.items("CustomBuild")
    except UnevaluableError as error:
        items, reason = [], f"{error.place}: {error}"
        found.skipped.append(SkippedCommand.of([file.name, "CustomBuild"], reason))
    for item in (*items, *filter(None, map(project.definition, _EVENTS))):
        try:
            if not item.is_on("ExcludedFromBuild"):
                found.invocations += read_command_lines(item.get("Command"), file.parent.as_posix())
        except (UnevaluableError, SpecError) as error:
            _pass_over(item, f"{project.place(item.element)}: {error}", found)
    for task in project.tasks("Exec"):
        place = project.place(task.element)
        try:
            if _may_hold_compile(task.get("Command")):
                reason = f"{place}: only MSBuild knows whether a target runs, so give its log"
                found.skipped.append(SkippedCommand.of(["Exec", task.get("Command")], reason))
        except UnevaluableError as error:
            _pass_over(task, f"{place}: {error}", found)


def _pass_over(item: Item, reason: str, found: ProjectCommands) -> None:
    """Reports a script that cannot be read: as skipped if it may compile, or else in a note."""
    kind, source = item.element.name, item.get("Identity")
    script = "\n".join(item.written.get("command", ())).strip()
    # A list of items may hold sources, and any other reference may be a folder or a program.
    blanked = re.sub(r"@\([^()]*\)|%\(\w+\.\w+\)", "item.hlsl", unquote(script))
    if is_source(source) or _may_hold_compile(re.sub(r"[$%]\([^()]*\)", "$/", blanked)):
        found.skipped.append(SkippedCommand.of([kind, source or script], reason))
    else:
        found.notes.append(f"Passed over the command of a {kind}, at {reason}.")


def _may_hold_compile(script: str) -> bool:
    try:
        commands = [each.words for each in read_command_lines(script)]
    except SpecError:
        return True
    return any(
        not toolchain_name(words[0])
        or family_of(words[0])
        or may_compile(words)
        or compiler_within(words)
        for words in commands
    )
