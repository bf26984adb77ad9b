"""Compares two recordings, and finds the first commands that went apart. It needs no sources."""

import shlex
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, Field

from app.inputs.reading import read_recording
from app.inputs.spec.document import BuildSpec, SpecError
from app.inputs.spec.expand import steps_of
from workers.commands.words import moved_within
from workers.model.request import SOURCE_ROOT
from workers.model.roles import main_output


class Departure(StrEnum):
    """Why a command of one recording is not that of the other."""

    INPUT = "input"
    WORDS = "words"
    """Its words, its directory or the variables that the build set for it."""
    TOOL = "tool"
    """A program, library or header from outside the source root."""
    OUTPUT = "output"
    """It wrote something else, although all of the above is the same."""
    ONLY_A = "only-a"
    ONLY_B = "only-b"


class ApartCommand(BaseModel):
    name: str = Field(description="The first file that it writes.")
    command: str
    reasons: dict[Departure, list[str]] = Field(description="Each with the files or words.")
    outputs: list[str] = Field(description="Those of its outputs that differ.")
    affects: list[str] = Field([], description="The later files that differ with them.")


class Divergence(BaseModel):
    identical: bool
    compared: int = Field(description="The commands that both recordings have.")
    first: list[ApartCommand] = Field(description="Those that no earlier difference accounts for.")
    followers: int = Field(description="The commands that differ only by what those gave them.")
    without_digests: int = Field(description="Compiles behind a cache, which cannot be compared.")
    same_root: bool


class _RecordedCommand:
    def __init__(self, entry: BuildSpec, root: str) -> None:
        assert entry.recorded
        self.run, steps = entry.recorded, steps_of(entry)
        self.name = main_output(self.run.writes)
        self.line = " && ".join(map(shlex.join, steps))
        given = [word for step in steps for word in step]
        given.append(f"cd {entry.directory}")
        self.words = [moved_within(word, root, SOURCE_ROOT) for word in given]
        variables = sorted(entry.env.items())
        self.variables = [moved_within(f"{n}={v}", root, SOURCE_ROOT) for n, v in variables]


def compare_recordings(file_a: Path, file_b: Path) -> Divergence:
    (root_a, a, plain_a), (root_b, b, plain_b) = map(_load, (file_a, file_b))
    by_output = {path: command for command in b for path in command.run.writes}
    pairs = {x: next((by_output[p] for p in x.run.writes if p in by_output), None) for x in a}
    paired = set(pairs.values())
    first = [_alone(x, Departure.ONLY_A) for x, y in pairs.items() if not y]
    first += (_alone(y, Departure.ONLY_B) for y in b if y not in paired)
    outputs = {x: _unequal(x.run.writes, y.run.writes) for x, y in pairs.items() if y}
    made = {path for paths in (*outputs.values(), *(c.outputs for c in first)) for path in paths}
    feeds: dict[str, list[str]] = {}
    followers = 0
    for x, y in pairs.items():
        if y is None:
            continue
        reads = _unequal(x.run.reads, y.run.reads)
        for path in reads:
            feeds.setdefault(path, []).extend(outputs[x])
        reasons = _reasons(x, y, [path for path in reads if path not in made])
        if outputs[x] and not (reasons or reads):
            # A build's variables reach all its commands, so they are blamed only as a last resort.
            variables = _one_sided(x.variables, y.variables)
            reasons = {Departure.WORDS: variables} if variables else {Departure.OUTPUT: outputs[x]}
        if reasons:
            first.append(
                ApartCommand(name=x.name, command=x.line, reasons=reasons, outputs=outputs[x])
            )
        followers += bool(reads and not reasons)
    for command in first:
        command.affects = sorted(_reached(command.outputs, feeds))
    return Divergence(
        identical=not first,
        compared=len(outputs),
        first=sorted(first, key=lambda command: (not command.outputs, command.name)),
        followers=followers,
        without_digests=max(plain_a, plain_b),
        same_root=root_a == root_b,
    )


def _load(file: Path) -> tuple[str, list[_RecordedCommand], int]:
    spec = read_recording(file)
    root = spec.recorded_root or SOURCE_ROOT
    watched = [_RecordedCommand(entry, root) for entry in spec.builds if entry.recorded]
    if not watched:
        raise SpecError(f"{file} holds no digests: record the build again on Linux, with no cache")
    return root, watched, len(spec.builds) - len(watched)


def _alone(command: _RecordedCommand, side: Departure) -> ApartCommand:
    outputs = list(command.run.writes)
    return ApartCommand(
        name=command.name, command=command.line, reasons={side: []}, outputs=outputs
    )


def _unequal(a: Mapping[str, str], b: Mapping[str, str]) -> list[str]:
    return [] if a == b else sorted(p for p in a.keys() | b.keys() if a.get(p) != b.get(p))


def _reasons(
    a: _RecordedCommand, b: _RecordedCommand, reads: list[str]
) -> dict[Departure, list[str]]:
    words = _one_sided(a.words, b.words)
    reasons = {
        Departure.INPUT: [path for path in reads if not path.startswith("/")],
        Departure.WORDS: words or ["the same words in another order"] * (a.words != b.words),
        Departure.TOOL: [path for path in reads if path.startswith("/")],
    }
    return {reason: details for reason, details in reasons.items() if details}


def _one_sided(a: list[str], b: list[str]) -> list[str]:
    only_a, only_b = sorted({*a} - {*b}), sorted({*b} - {*a})
    return [*(f"only A has {word}" for word in only_a), *(f"only B has {word}" for word in only_b)]


def _reached(paths: list[str], feeds: Mapping[str, list[str]]) -> set[str]:
    found, queue = set(paths), list(paths)
    for path in queue:
        queue += (later for later in feeds.get(path, ()) if later not in found)
        found.update(feeds.get(path, ()))
    return found.difference(paths)
