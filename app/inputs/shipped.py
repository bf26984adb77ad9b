"""Finds the files that the user's own build left, and keeps them from the builds' sight."""

import hashlib
import io
import mmap
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import bitcode
from app.inputs.placement import Placer
from app.inputs.selection import Selection
from app.inputs.spec.document import SpecError
from bitcode.slices import Bytes
from bitcode.wording import link_contents
from workers.commands.step import read_step
from workers.commands.words import is_ignored, under_root
from workers.compilers.arguments import CommandError
from workers.model.request import Build
from workers.model.shipped import RELEASE_CONTENTS, ReleaseContents
from workers.sources.archive import TreeEntry, copy, file_entries


class ShippedPlaces(dict[str, Path]):
    """Where each shipped file is, by its output's path from the source root."""

    release: Path | None = None
    """A folder or a pack, in which outputs may lie under other paths."""
    elsewhere: frozenset[str] = frozenset()
    """The outputs that are not at their own paths."""


@dataclass(frozen=True, slots=True)
class ShippedFiles:
    files: ShippedPlaces
    selection: Selection
    """The job's sources, without any file that a build makes or that was shipped."""
    notes: list[str]


def build_root(placer: Placer, *, recorded: bool) -> str:
    """Gives the path at which the user's build saw the root, which its debug info may hold."""
    if placer.move:
        inner = os.path.relpath(placer.root, placer.move.new).replace("\\", "/")
        return posixpath.normpath(f"{placer.move.old}/{inner}")
    # A compiler records the shell's idea of its folder, which may lead through a link.
    here = Path(os.environ.get("PWD", ""))
    aliases = (here, *here.parents) if here.is_absolute() and not recorded else ()
    return next((p for p in aliases if p.resolve() == placer.root), placer.root).as_posix()


def find_shipped(
    builds: Sequence[Build],
    placer: Placer,
    selection: Selection,
    release: Path | None,
    ignored: Sequence[str],
) -> ShippedFiles:
    """Looks in the source root, or in `release`, which is a folder or a pack."""
    if any(build.against for build in builds):
        raise SpecError("the shipped files are side B of every build, so none can have `against`")
    _check_release(release)
    root, top = placer.root, (release or placer.root).resolve()
    outputs, borrowed = _outputs_and_inputs(builds, placer)
    prefix = _absent_prefix(outputs, top) if release else ""
    notes = [f"Taking {top} for the outputs' folder {prefix}."] if prefix else []
    found = dict(_existing(outputs, top, prefix))
    left_here = dict(_existing(outputs, root, "")) if release else {}

    # A link, hard or soft, would show a shipped file under another name.
    hidden = {_identity(file) for file in (*found.values(), *left_here.values())}
    apart = None if root.is_relative_to(top) else top
    # A recorded command gets what it read. A run never sees an older copy of its own output.
    needed = {path for build in builds if build.recorded for path in build.recorded.reads}
    visible = [
        path
        for path in selection.files
        if path in needed
        or (
            path not in found
            and _identity(root / path) not in hidden
            and not (apart and (root / path).is_relative_to(apart))
        )
    ]
    warnings = [
        f"{path} is the output of one build and an input of another, which may not see what "
        "ships: make the two the `steps` of one build"
        for path in sorted(borrowed & outputs)
    ]
    files = ShippedPlaces()
    if release and not root.is_relative_to(top):
        files.release, files.elsewhere = top, frozenset(outputs - found.keys())
    for path, file in found.items():
        if not file.resolve().is_relative_to(top):
            warnings.append(f"{file} is not compared, as a link leads it out of {top}")
        elif not any(is_ignored(path, pattern) for pattern in ignored):
            files[path] = file
    selection = replace(
        selection.barring([*found.values(), *left_here.values(), *filter(None, [apart])]),
        files=visible,
        size=sum((root / path).stat().st_size for path in visible),
        warnings=[*selection.warnings, *warnings],
    )
    return ShippedFiles(files, selection, notes)


def gather_shipped(outputs: set[str], root: Path, release: Path | None, folder: Path) -> None:
    """Copies into `folder` what ships for these outputs of a whole build, as `check` finds it."""
    _check_release(release)
    top = (release or root).resolve()
    found = _existing(outputs, top, _absent_prefix(outputs, top) if release else "")
    files = ShippedPlaces(each for each in found if each[1].resolve().is_relative_to(top))
    if not root.resolve().is_relative_to(top):
        files.release, files.elsewhere = top, frozenset(outputs - files.keys())
    copy(shipped_entries(files), folder)


def _check_release(release: Path | None) -> None:
    if release and not (release.is_dir() or release.is_file()):
        raise SpecError(f"--shipped-root {release} is not a folder or a file")


def shipped_entries(files: dict[str, Path]) -> Iterator[TreeEntry]:
    """Gives the shipped files under their outputs' paths, and a list of what else a release holds.

    An output that is not at its own path is paired with the files of its name, within packs too.
    If there is none, a worker looks for its digest in that list.
    """
    yield from file_entries((path, file) for path, file in files.items() if file.is_file())
    contents, sought = ReleaseContents(), defaultdict(list)
    for path, file in files.items():
        if file.is_symlink():  # An output that is a link is known by the name of its target.
            target = hashlib.sha256(link_contents(os.fsencode(os.readlink(file)))).hexdigest()
            contents.by_name[path] = {target: path}
    release = files.release if isinstance(files, ShippedPlaces) and files.elsewhere else None
    if not (release or contents.by_name):
        return
    for path in files.elsewhere if isinstance(files, ShippedPlaces) else ():
        sought[posixpath.basename(path)].append(path)
    nearest: dict[str, tuple[int, bytes]] = {}
    for label, name, held in _held_in(release) if release else ():
        contents.anywhere.setdefault(held.sha256, label)
        for path in sought.get(posixpath.basename(name), ()):
            likeness = _common_ending(path, name)
            if likeness > nearest.get(path, (0,))[0]:
                nearest[path], contents.by_name[path] = (likeness, held.data), {}
            if likeness == nearest[path][0]:
                contents.by_name[path][held.sha256] = label
    found = {path: data for path, (_, data) in nearest.items()}
    found[RELEASE_CONTENTS] = contents.model_dump_json().encode()
    yield from (TreeEntry(path, len(data), io.BytesIO(data)) for path, data in found.items())


def _held_in(release: Path) -> Iterator[tuple[str, str, "bitcode.HeldFile"]]:
    """Yields each file of a release and each within those, with a label and its own name."""
    top = release if release.is_dir() else release.parent
    for file in sorted(release.rglob("*")) if release.is_dir() else [release]:
        if not (file.is_file() and file.resolve().is_relative_to(top)):
            continue
        path = file.relative_to(top).as_posix().encode(errors="replace").decode()
        try:
            with _mapped(file) as data:
                for held in bitcode.unpack(data):
                    label = " > ".join([path, *held.member]).encode(errors="replace").decode()
                    yield label, (path, *held.member)[-1].replace("\\", "/"), held
        except bitcode.LimitError as error:
            raise SpecError(f"cannot look inside the shipped file {file}: {error}") from None


@contextmanager
def _mapped(file: Path) -> Iterator[Bytes]:
    """Gives a file's bytes without reading them all, since a pack may hold gigabytes."""
    if not file.stat().st_size:
        yield b""
        return
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _common_ending(a: str, b: str) -> int:
    """Counts the names in which two paths end alike."""
    return len(os.path.commonprefix([a.split("/")[::-1], b.split("/")[::-1]]))  # noqa: RUF071


def _outputs_and_inputs(builds: Iterable[Build], placer: Placer) -> tuple[set[str], set[str]]:
    """Gives what the builds may write, a folder with its slash, and what they need beforehand."""
    outputs, inputs = set[str](), set[str]()
    for build in builds:
        made = set(build.recorded.final if build.recorded else ())
        for words in () if build.recorded else build.steps:
            family = placer.catalog.family(words)
            try:
                step = read_step(words, family, root=placer.root, directory=build.directory)
            except CommandError:  # Its own result will say so.
                break
            inputs |= {under_root(path, build.directory) or "" for path in step.inputs} - made
            for output in step.outputs:
                path = under_root(output.path, build.directory) or ""
                stem = posixpath.splitext(path)[0]
                made.add(f"{path}/" if output.is_folder else path)
                made.update(stem + suffix for suffix in step.family.unnamed_suffixes)
        outputs |= made
    return outputs, inputs


def _existing(outputs: Iterable[str], top: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(outputs):
        place = top / path.removeprefix(prefix)
        if path.endswith("/"):  # The compiler names the PDB that it puts there.
            pdbs = (pdb for pdb in sorted(place.glob("*.pdb")) if pdb.is_file())
            yield from ((posixpath.normpath(path + pdb.name), pdb) for pdb in pdbs)
        elif os.path.isfile(place):  # noqa: PTH113 (it never raises for a name that is too long)
            yield path, place


def _absent_prefix(outputs: set[str], release: Path) -> str:
    """A release seldom has the build folder, as `out/` of `out/shaders/a.spv`, above its files."""
    common = os.path.commonprefix(sorted(outputs))  # noqa: RUF071
    prefixes = ["", *(common[: slash.end()] for slash in re.finditer("/", common))]
    return next((p for p in prefixes if any(_existing(outputs, release, p))), "")


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
