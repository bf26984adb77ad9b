"""Prepares the actions that `record` watched, which are repeated with exactly their own words."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from app.inputs.catalog import Catalog, compiler_behind, unknown_compiler
from app.inputs.paths import exists, joined
from app.inputs.placement import Placer
from app.inputs.programs import Programs, StandIn
from app.inputs.shell import programs_run
from app.inputs.shipped import build_root
from app.inputs.spec.document import BuildSpec, JobSpec, SpecError
from app.inputs.spec.expand import Words, steps_of, with_flags
from app.inputs.spec.names import NameParts, default_name, mark, telling_names
from app.model.scope import SkippedCommand
from workers.commands.words import moved_within
from workers.compilers.family import SYSTEM
from workers.model.request import SOURCE_ROOT, Build, RecordedRun
from workers.model.roles import main_output
from workers.toolchains.survey import installation, outermost

_DEFAULT_PATH = ("/usr/bin", "/bin")
# The sandbox has its own of these, or varies what they hold.
_NEVER_SHOWN = (
    *(f"{folder}/" for folder in (*SYSTEM, "/proc", "/sys", "/dev", "/run")),
    *("/etc/ld.so.", "/etc/passwd", "/etc/group", "/etc/host", "/etc/localtime", "/etc/nsswitch"),
)


def with_machine_reads(document: object) -> object:
    """Gives each action its reads outside the root, which a recording lists once for many."""
    if not (isinstance(document, dict) and isinstance(document.get("builds"), list)):
        return document
    shared = document.pop("machine_reads", [])
    for number, entry in enumerate(document["builds"]):
        match entry:
            case {"recorded": {"machine_reads": index} as run}:
                is_index = isinstance(shared, list) and type(index) is int
                if not (is_index and 0 <= index < len(shared) and isinstance(shared[index], dict)):
                    raise SpecError(
                        f"`builds[{number}].recorded.machine_reads` is not the place of a table in "
                        "`machine_reads`: record the build again"
                    )
                reads = run.get("reads", {})
                entry["recorded"] = {key: run[key] for key in run if key != "machine_reads"}
                if isinstance(reads, dict):
                    entry["recorded"]["reads"] = {**reads, **shared[index]}
    return document


class RecordedActions:
    """Turns a spec's watched builds into ones that a server would take, and keeps what they read.

    The actions that this job cannot repeat move to the spec's `skipped` or `unrepeatable`.
    """

    def __init__(self, placer: Placer, programs: Programs, stand_in: StandIn) -> None:
        self.written_at = build_root(placer, recorded=True)
        self.runs: dict[str, RecordedRun] = {}
        """By name, also for the builds that the command line changed."""
        self._placer, self._programs, self._stand_in = placer, programs, stand_in
        self._compiler_behind = cache(compiler_behind)
        self._search_path = [folder for folder in os.get_exec_path() if folder.startswith("/")]

    def prepare(self, spec: JobSpec) -> None:
        builds: list[BuildSpec] = []
        unnamed: list[tuple[BuildSpec, RecordedRun]] = []
        names: list[tuple[NameParts, str]] = []
        for entry in spec.builds:
            inherited = {name: os.environ[name] for name in entry.inherited if name in os.environ}
            entry.env = {**inherited, **entry.env}
            if not (entry.recorded or entry.written_at):
                builds.append(entry)
                continue
            entry.written_at = entry.written_at or self.written_at
            run = entry.recorded = entry.recorded and self._from_root(entry.recorded)
            steps = [(self._compiler_behind(s[0]), *s[1:]) for s in steps_of(entry) if s]
            if not (steps and self._admit(entry, steps, spec)):
                continue
            builds.append(entry)
            if entry.name and run:
                self.runs[entry.name] = run
            elif run:
                unnamed.append((entry, run))
                names.append(
                    _name(steps[-1], entry.directory, run.writes, self._placer, entry.written_at)
                )
            self._apply_options(entry, steps, spec)
        taken = [entry.name for entry in builds if entry.name]
        for (entry, run), name in zip(unnamed, _distinct(names, taken), strict=True):
            entry.name, self.runs[name] = name, run
        if not builds:
            reason = (spec.skipped or spec.unrepeatable or [SkippedCommand.of([""], "empty")])[0]
            raise SpecError(f"none of its commands can be repeated: {reason.reason}")
        spec.builds = builds

    def need(self, build: Build) -> None:
        """Notes what a chosen build read, and the folders that it runs in and writes to."""
        needs = self._placer.needs
        needs.directories.add(build.directory)
        if run := self.runs.get(build.name):
            needs.directories.update(posixpath.dirname(p) or "." for p in _inside(run.writes))
            needs.read.update(_inside(run.reads))
            if not self._programs.is_local:  # A worker explains a mismatch from the real outputs.
                needs.read.update(_inside(run.writes))

    def machine_files(self, builds: Iterable[Build]) -> dict[str, set[Path]]:
        """Gives, by toolchain, what its actions read outside the root and the system's folders."""
        read: dict[str, set[str]] = {}
        for build in builds:
            if run := self.runs.get(build.name):
                outside = (p for p in run.reads if p[0] == "/" and not p.startswith(_NEVER_SHOWN))
                read.setdefault(build.steps[0][0], set()).update(outside)
        return {name: self._places_of(files) for name, files in read.items() if files}

    def _places_of(self, files: set[str]) -> set[Path]:
        """Gives their folders, since a program also looks at names beside the files that it reads.

        A file is shown alone if its folder is a wide one, such as a home or one above the root.
        """
        kept_apart = (f"{self.written_at}/", f"{self._placer.root.as_posix()}/", f"{Path.home()}/")
        places = set()
        for file in files:
            folder = posixpath.dirname(file).removesuffix("/__pycache__")
            around = (folder, *installation(Path(file)))
            narrow = [
                each
                for each in around
                if each.count("/") > 2 and not any(p.startswith(f"{each}/") for p in kept_apart)
            ]
            places.update(narrow if folder in narrow else [file])
        return {Path(path) for path in outermost(sorted(places)) if exists(path)}

    def _from_root(self, run: RecordedRun) -> RecordedRun:
        """`--root` may name another folder than the one from which the recording gives paths."""
        placer = self._placer
        if not placer.move or placer.move.new == placer.root:
            return run
        top = placer.move.old

        def place(path: str) -> str:
            return placer.from_root(joined(top, path)) or joined(top, path)

        reads, writes = ({place(p): d for p, d in each.items()} for each in (run.reads, run.writes))
        final = tuple(map(place, run.final))
        return run.model_copy(update={"reads": reads, "writes": writes, "final": final})

    def _admit(self, entry: BuildSpec, steps: list[Words], spec: JobSpec) -> bool:
        """Places the build's directory, or else says in the spec why it is not repeated."""
        placer, programs = self._placer, self._programs
        directory = placer.from_root(joined(placer.start.as_posix(), entry.directory))
        reason, listing = "", spec.unrepeatable
        if directory is None:
            reason = "it runs outside the source root"
        elif entry.recorded and not _inside(entry.recorded.writes):
            reason = "it leaves no file in the source root"
        else:
            entry.directory = directory
            for program in (self._program(step) for step in steps):
                is_source = programs.is_of_the_project(program, directory)
                if not (is_source or programs.can_run(program, directory)):
                    reason = unknown_compiler(program, is_local=programs.is_local)
                    listing = spec.skipped if programs.is_local else listing
        if reason:
            listing.append(SkippedCommand.of(steps[-1], reason))
        return not reason

    def _program(self, words: Words) -> str:
        is_compiler = self._placer.catalog.family_of(words[0])
        return self._stand_in.program(words) if is_compiler else words[0]

    def _apply_options(self, entry: BuildSpec, steps: list[Words], spec: JobSpec) -> None:
        """Gives the job's flags to the compiles. A changed command is not the one that was run."""
        assert entry.written_at
        changed = [(self._program(step), *step[1:]) for step in steps]
        for at, step in enumerate(steps if spec.flags else ()):
            if _compiles(step, entry.directory, self._placer):
                flags = self._placer.place((step[0], *spec.flags), entry.directory)
                real = (moved_within(flag, SOURCE_ROOT, entry.written_at) for flag in flags)
                changed[at] = with_flags(changed[at], tuple(real))
        if entry.against and not _compiles(steps[0], entry.directory, self._placer):
            entry.against = None
        own = {**self._search_path_of(entry), **entry.env}
        entry.env = {**own, **spec.env}
        if changed != steps or entry.env != own or entry.against:
            entry.recorded = None
        entry.command, entry.steps = None, [list(step) for step in changed]

    def _search_path_of(self, entry: BuildSpec) -> Mapping[str, str]:
        """Keeps those folders of this machine's PATH from which an action took a program."""
        if not (entry.recorded and self._programs.is_local):
            return {}
        used = {path.rpartition("/")[0] for path in entry.recorded.reads if path[0] == "/"}
        folders = [f for f in self._search_path if f in used and f not in _DEFAULT_PATH]
        return {"PATH": ":".join([*dict.fromkeys(folders), *_DEFAULT_PATH])} if folders else {}


def action_names(
    actions: Iterable[tuple[Sequence[str], str, Iterable[str]]], root: Path, catalog: Catalog
) -> list[str]:
    """Names actions as a recording's are named, so that one waiver serves `check` and `rebuild`.

    Each is given as its words, its directory from the root, and its outputs: from the root too, or
    else absolute.
    """
    placer, behind = Placer(root, root, catalog), cache(compiler_behind)
    names = [
        _name((behind(words[0]), *words[1:]), directory, outputs, placer, root.as_posix())
        for words, directory, outputs in actions
    ]
    return _distinct(names, ())


def _compiles(words: Words, directory: str, placer: Placer) -> bool:
    if not placer.catalog.family_of(words[0]):
        return False
    family, arguments = placer.arguments(words, directory)
    return family.compiles(arguments)


def _name(
    words: Words, directory: str, outputs: Iterable[str], placer: Placer, written_at: str
) -> tuple[NameParts, str]:
    """Gives an action's plain name, and the output that tells it from others of that name.

    A command that compiles no source is named by what it writes, as `lib/fx.a (ar)`.
    """
    programs = [*dict.fromkeys(names[-1] for names in programs_run(words))][:3]
    output = main_output(outputs) or programs[0]
    if not _compiles(words, directory, placer):
        return NameParts(output, [" | ".join(programs)]), output
    words = placer.with_responses(words, directory)
    placed = [moved_within(word, written_at, SOURCE_ROOT) for word in words]
    return default_name([placed], directory, None), output


def _distinct(names: Sequence[tuple[NameParts, str]], taken: Iterable[str]) -> list[str]:
    """Actions that would share a name all add an output, so that their order does not count."""
    better = telling_names(parts for parts, _ in names if parts.is_cut)
    plain = [better.get(parts.text, parts.text) for parts, _ in names]
    counts, repeats, distinct = Counter([*plain, *taken]), Counter[str](), []
    for (parts, output), name in zip(names, plain, strict=True):
        if counts[name] > 1 and output != parts.base:
            name = f"{name} -> {output}"
            name = name if len(name) < 480 else f"{name[:470]} #{mark(name)}"
        repeats[name] += 1
        distinct.append(name if repeats[name] == 1 else f"{name} #{repeats[name]}")
    return distinct


def _inside(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not path.startswith("/")]
