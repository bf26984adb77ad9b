"""Answers, from the user's files, the lookups that failed in a sandbox.

`check` can ask the disk whether a path exists. The service cannot, so `submit` tells it what was
left out. Either way a run that missed something does not count: its build gets what it looked for
and runs again, or else fails and names the path.
"""

import os
import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from app.inputs.job import Job
from app.inputs.paths import exists
from app.inputs.selection import Selection, Tree, widen
from workers.commands.words import moved, under_root
from workers.model.reads import ReadKind, is_in_system, is_installed, is_of_the_machine
from workers.model.request import SOURCE_ROOT
from workers.sources import archive
from workers.sources.withheld import MAX_MARKS, Mark, WithheldNames

if TYPE_CHECKING:  # `submit` uses this module on systems where no executor loads.
    from workers.audit.context import JobContext
    from workers.toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class UserFiles:
    """The `Withheld` of a job that runs on the user's own machine."""

    selection: Selection
    root_at: str
    """Where builds see the root."""
    is_of_this_machine = True

    def covers(self, read: str) -> bool:
        kind, _, path = read.partition(":")
        if is_of_the_machine(read):
            return self.outside(path) is not None
        if kind == ReadKind.LIST and self._holds_more(path):
            return True
        is_settled = path in self._held or path in self.selection.outputs
        return not is_settled and exists(f"{self.selection.root}/{path}")

    def outside(self, path: str) -> str | None:
        """Gives what the user's build finds where ours, outside the root, found nothing."""
        if is_in_system(path):
            # The loader searches many folders there, and only a file in one would change anything.
            return path if os.path.isfile(path) else None  # noqa: PTH113
        root = self.selection.root
        places = [path]
        if self.root_at != root.as_posix():  # `..` leads elsewhere from where builds see the root.
            places += [os.path.normpath(root / posixpath.relpath(path, self.root_at))]
            places += (f"{above}{path}" for above in root.parents[:-1])
        return next((p for p in places if exists(p) and not root.is_relative_to(p)), None)

    @cached_property
    def _held(self) -> set[str]:
        return _held_by(self.selection)

    def _holds_more(self, folder: str) -> bool:
        entries = Tree(self.selection.root, self.selection.exclude).entries(folder)
        return any(_is_unlisted(path, self._held, self.selection) for path, _ in entries)


def prepared(job: Job, key: Path | None) -> Job:
    """Keeps the signing key from a job's builds, and adds what its recorded commands will look at.

    A recording lists no folders. A run would find that out, but only at the cost of another.
    """
    selection, reads, written = job.selection.barring(filter(None, [key])), set[str](), set[str]()
    named = set[tuple[str, str, str]]()
    for build in job.builds:
        if run := build.recorded:
            written.update(run.writes)
            top = build.written_at or SOURCE_ROOT
            named.update((word, build.directory, top) for step in build.steps for word in step[1:])
            scripts = (path for path in run.reads if path.endswith(".py") and path[0] != "/")
            reads.update(f"{ReadKind.LIST}:{posixpath.dirname(path) or '.'}" for path in scripts)
    for word, directory, top in named:
        spelt = moved(word[2:] if word.startswith(("-I", "-L")) else word, top, SOURCE_ROOT)
        # `a/../b` needs the folder `a` too.
        for path in filter(
            None, (under_root(p, directory) for p in {spelt, spelt.partition("/..")[0]})
        ):
            if "\0" not in path and os.path.isdir(selection.root / path):  # noqa: PTH112
                reads.add(f"{ReadKind.OPEN}:{path}")
    selection = replace(selection, outputs=frozenset(written - {*selection.files}))
    return replace(
        job, selection=widen(selection, reads, follow_links=False) if reads else selection
    )


def supplied(context: "JobContext", reads: Collection[str]) -> "JobContext | None":
    """Adds to a local job what these reads would find, or gives None if it may add nothing.

    Outside the root, builds get only what is installed with the system or with their tools. A
    source must not be able to read the user's other files.
    """
    if not (reads and isinstance(user := context.tree_index.withheld, UserFiles)):
        return None
    index = context.tree_index
    toolchains = _showing(context.toolchains, reads, user.selection)
    inside = [read for read in reads if not is_of_the_machine(read)]
    before = user.selection
    after = widen(before, inside, follow_links=True) if inside else before
    if after != before:
        for path in before.stubs - after.stubs:
            (context.sources / path).unlink()
        added = replace(
            after,
            files=sorted({*after.files} - {*before.files}),
            links={path: to for path, to in after.links.items() if path not in before.links},
            stubs=after.stubs - before.stubs,
        )
        copied = archive.copy(added.entries(), context.sources).index
        index = index.joined(copied, replace(user, selection=after))
    elif toolchains is context.toolchains:
        return None
    return replace(context, tree=index.digest, index=index, toolchains=toolchains)


def _showing(
    toolchains: Mapping[str, "Toolchain"], reads: Iterable[str], selection: Selection
) -> Mapping[str, "Toolchain"]:
    wanted = {Path(read.partition(":")[2]) for read in reads if is_of_the_machine(read)}
    if not wanted:
        return toolchains
    places = {selection.root}.union(*(each.installations for each in toolchains.values()))
    allowed = {
        path
        for path in wanted
        if exists(path)
        and is_installed(path.as_posix(), places)
        and not any(_overlap(path.resolve(), barred) for barred in selection.barred)
    }
    if all(allowed.issubset(toolchain.shown) for toolchain in toolchains.values()):
        return toolchains
    return {
        name: replace(toolchain, shown=tuple(sorted({*toolchain.shown, *allowed})))
        for name, toolchain in toolchains.items()
    }


def _overlap(a: Path, b: Path) -> bool:
    return a.is_relative_to(b) or b.is_relative_to(a)


def withheld_names(selection: Selection, root_at: str, asked: Collection[str]) -> WithheldNames:
    """Tells the service what it is not sent, as far as a limit allows.

    Of the reads that an earlier try `asked` about, it also marks those that find nothing.
    """
    user = UserFiles(selection, root_at)
    absent = [(Mark.ABSENT, read.partition(":")[2]) for read in asked if not user.covers(read)]
    marks = [*absent, *islice(_marks_outside(selection.root, root_at), MAX_MARKS // 4)]
    held, tree = _held_by(selection), Tree(selection.root)
    excluded = Tree(selection.root, selection.exclude).is_excluded
    # Folders that hold sources come first, and then the others from the top down.
    waiting = deque(sorted(held - {*selection.files, *selection.links}, key=len))
    unexplored: list[str] = []
    while waiting:
        folder = waiting.popleft()
        lacking = [
            (path, entry)
            for path, entry in tree.entries(folder)
            if path not in held and path not in selection.outputs
        ]
        spent = len(marks) + len(unexplored) + len(waiting)
        if spent + 2 * len(lacking) >= MAX_MARKS:
            unexplored.append(folder)
            marks.append((Mark.HOLDS_MORE, folder))
            continue
        if any(_is_unlisted(path, held, selection) and not excluded(path) for path, _ in lacking):
            marks.append((Mark.HOLDS_MORE, folder))
        for path, entry in lacking:
            marks.append((Mark.LEFT_OUT, path))
            if entry.is_dir():
                is_opaque = entry.is_symlink() or entry.name.startswith(".")
                (unexplored if is_opaque else waiting).append(path)
    return WithheldNames.of([*marks, *((Mark.UNEXPLORED, folder) for folder in unexplored)])


def _marks_outside(root: Path, root_at: str) -> Iterator[tuple[Mark, str]]:
    """Marks what lies beside and above the root, by the paths at which a run would look for it."""
    places, seen = [(Path(root.anchor), "/")], root_at
    for above in root.parents[:-1]:
        places.append((above, seen := posixpath.dirname(seen)))
    for folder, seen in places:
        for name, entry in Tree(folder).entries("."):
            if not is_installed(path := posixpath.join(seen, name), ()):
                yield Mark.LEFT_OUT, path
                if entry.is_dir():
                    yield Mark.UNEXPLORED, path


def _held_by(selection: Selection) -> set[str]:
    """Lists the files, links and folders that builds see as they really are."""
    held = {".", *selection.files, *selection.links}
    for path in (*selection.folders, *map(posixpath.dirname, (*held, *selection.stubs))):
        while path and path not in held:
            held.add(path)
            path = posixpath.dirname(path)
    return held


def _is_unlisted(path: str, held: Collection[str], selection: Selection) -> bool:
    """Tells whether a name is missing from its folder's listing. Hidden ones are meant to be."""
    is_hidden = posixpath.basename(path).startswith(".")
    return not (is_hidden or path in held or path in selection.stubs or path in selection.outputs)
