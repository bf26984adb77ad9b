"""Evaluates a Visual Studio project as MSBuild does: its properties first, and then its items."""

import glob
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.parsers import expat

from app.inputs.msbuild.expressions import (
    Expansions,
    PropertyScope,
    UnevaluableError,
    Value,
    folder_holding,
    known,
)
from app.inputs.paths import as_on_disk, joined
from app.inputs.spec.document import SpecError
from app.inputs.text import read_text

MAX_DEPTH = 64
MAX_ITEMS = 250_000
MAX_IMPORTS = 256

_DEFAULTS = Path(__file__).with_name("defaults.props")
# Files of the Visual Studio installation, which say nothing of one project's shaders.
_INSTALLED = re.compile(
    r"\$\((VCTargetsPath|UserRootDir|VSInstall|VCInstallDir|MSBuild(Extensions|Tools|Bin)Path)",
    re.I,
)
_ITEM_ATTRIBUTES = frozenset(("include", "exclude", "remove", "update", "condition", "label"))
# Each of these files reads the sheets that ForceImportBefore<NAME> and ForceImportAfter<NAME> name.
_FORCING = {
    "microsoft.cpp.default.props": "CppDefaultProps",
    "microsoft.cpp.props": "CppProps",
    "microsoft.cpp.targets": "CppTargets",
}


@dataclass(slots=True)
class Element:
    """Names are looked up in lower case, since MSBuild ignores the case of most."""

    name: str
    attributes: dict[str, str]
    file: Path
    line: int
    text: str = ""
    children: list["Element"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.name.lower()


def parse_project(text: str, file: Path) -> Element:
    """The `<Project>` element. Raises SpecError with the line, but not the file's name."""
    document = text.lstrip()
    lines_before = text.count("\n", 0, len(text) - len(document))
    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    opened = [Element("", {}, file, 0)]

    def line() -> int:
        return parser.CurrentLineNumber + lines_before

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(opened) > MAX_DEPTH:
            raise SpecError(f"line {line()}: elements are nested more than {MAX_DEPTH} deep")
        element = Element(name, {k.lower(): v for k, v in attributes.items()}, file, line())
        opened[-1].children.append(element)
        opened.append(element)

    def add_text(piece: str) -> None:
        opened[-1].text += piece.strip() if opened[-1].children else piece

    def refuse_doctype(*declaration: object) -> None:
        raise SpecError(f"line {line()}: an MSBuild file has no DOCTYPE")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda name: opened.pop()
    parser.CharacterDataHandler = add_text
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(document.encode(), True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise SpecError(f"line {error.lineno + lines_before}: not valid XML: {cause}") from error
    [project] = opened[0].children
    if project.kind != "project":
        raise SpecError(f"line {project.line}: it starts with <{project.name}>, not <Project>")
    return project


@dataclass(frozen=True, slots=True)
class Item:
    """A file of the project, with the settings that apply to it, by their names in lower case."""

    element: Element
    metadata: dict[str, Value]
    written: dict[str, list[str]] = field(default_factory=dict)
    """Each text that may have gone into a setting, as the project has it."""

    def get(self, name: str) -> str:
        return unquote(known(self.metadata.get(name.lower(), "")).strip())

    def is_on(self, name: str) -> bool:
        return self.get(name).lower() == "true"

    def values(self, name: str) -> list[str]:
        return _split(known(self.metadata.get(name.lower(), "")))


@dataclass(frozen=True, slots=True)
class _ElementGroup:
    element: Element
    doubt: UnevaluableError | None
    """Set if we cannot tell whether the `<When>` that holds it applies."""


class MsBuildProject:
    def __init__(self, top: Element, given: Mapping[str, str]) -> None:
        """The `given` properties are as from MSBuild's command line: no file can change them."""
        self.passed_over: list[str] = []
        """The optional imports whose paths could not be evaluated."""
        self._file = top.file
        self._given: dict[str, Value] = {name.lower(): value for name, value in given.items()}
        self._properties: dict[str, Value] = {k.lower(): v for k, v in os.environ.items()}
        self._properties |= _reserved(top.file)
        self._imported = {top.file}
        self._expansions = Expansions()
        self._groups: list[_ElementGroup] = []
        self._read(top, None)

    def items(self, kind: str) -> list[Item]:
        """Raises UnevaluableError if it cannot be known which there are."""
        kind = kind.lower()
        definitions = list(self._entries("itemdefinitiongroup", kind))
        items: dict[Path, list[Item]] = {}
        count = 0
        for group, element in self._entries("itemgroup", kind):
            with self._at(element):
                if not self._applies(group, element):
                    continue
                for path in self._files(element, "remove"):
                    items.pop(path, None)
                for path in self._files(element, "update"):
                    for item in items.get(path, ()):
                        self._set_metadata(item, element, None)
                excluded = self._files(element, "exclude")
                included = self._files(element, "include")
                if (count := count + len(included)) > MAX_ITEMS:
                    raise SpecError(f"it has more than the limit of {MAX_ITEMS:,} items of a kind")
                for path, written in included.items():
                    if path not in excluded:
                        item = Item(element, _well_known(path, written))
                        for outer, definition in definitions:
                            self._set_metadata(item, definition, outer)
                        self._set_metadata(item, element, None)
                        items.setdefault(path, []).append(item)
        return [item for same_file in items.values() for item in same_file]

    def definition(self, kind: str) -> Item | None:
        """Gives the settings of a kind that needs no items, such as `PreBuildEvent`."""
        item = None
        for group, element in self._entries("itemdefinitiongroup", kind.lower()):
            item = item or Item(element, {})
            self._set_metadata(item, element, group)
        return item

    def tasks(self, kind: str) -> Iterator[Item]:
        """Gives the tasks of a kind in all targets, whether or not a build would run them."""
        for _, element in self._entries("target", kind.lower()):
            self._set_metadata(item := Item(element, {}), element, None)
            for name, text in element.attributes.items():
                if "%(" in text:
                    item.metadata[name] = UnevaluableError("only MSBuild can run it for each item")
            yield item

    def targets_changing(self, kind: str) -> Iterator[Element]:
        """The targets that add or change such items while the build runs."""
        for target in (group.element for group in self._groups if group.element.kind == "target"):
            groups = (child for child in target.children if child.kind == "itemgroup")
            if any(item.kind == kind.lower() for group in groups for item in group.children):
                yield target

    def place(self, element: Element) -> str:
        if element.file == self._file:
            return f"line {element.line}"
        return f"{os.path.relpath(element.file, self._file.parent)}, line {element.line}"

    @contextmanager
    def _at(self, element: Element) -> Iterator[None]:
        try:
            yield
        except UnevaluableError as error:
            error.place = error.place or self.place(element)
            raise

    def _scope(
        self, element: Element, metadata: Mapping[str, Value] | None = None
    ) -> PropertyScope:
        own: dict[str, Value] = {
            "msbuildthisfile": element.file.name,
            "msbuildthisfilename": element.file.stem,
            "msbuildthisfilefullpath": element.file.as_posix(),
            "msbuildthisfiledirectory": f"{element.file.parent.as_posix()}/",
        }
        properties = ChainMap(own, self._given, self._properties)
        folder = (element.file if element.kind.startswith("import") else self._file).parent
        return PropertyScope(properties, folder, metadata or {}, self._expansions)

    def _holds(self, *elements: Element, metadata: Mapping[str, Value] | None = None) -> bool:
        """Whether all their conditions hold. One that is false outweighs one that is unknown."""
        doubt = None
        for element in (each for each in elements if "condition" in each.attributes):
            try:
                with self._at(element):
                    if not self._scope(element, metadata).holds(element.attributes["condition"]):
                        return False
            except UnevaluableError as error:
                doubt = doubt or error
        if doubt:
            raise doubt
        return True

    def _applies(self, group: _ElementGroup, *elements: Element) -> bool:
        holds = self._holds(group.element, *elements)
        if holds and group.doubt:
            raise group.doubt
        return holds

    def _read(self, parent: Element, doubt: UnevaluableError | None) -> None:
        for element in parent.children:
            match element.kind:
                case "propertygroup":
                    self._set_properties(_ElementGroup(element, doubt))
                case "import":
                    self._import(element)
                case "importgroup":
                    for child in element.children:
                        self._import(child, element)
                case "choose":
                    self._choose(element, doubt)
                case _:
                    self._groups.append(_ElementGroup(element, doubt))

    def _choose(self, choose: Element, doubt: UnevaluableError | None) -> None:
        for branch in choose.children:
            try:
                if self._holds(branch):
                    self._read(branch, doubt)
                    return
            except UnevaluableError as error:
                doubt = doubt or error
                self._read(branch, doubt)

    def _set_properties(self, group: _ElementGroup) -> None:
        # A property that the project may set is its own: if it is not set, it is empty.
        for element in group.element.children:
            self._properties.setdefault(element.kind, "")
        try:
            if not self._applies(group):
                return
            doubt = None
        except UnevaluableError as error:
            doubt = error
        for element in group.element.children:
            try:
                with self._at(element):
                    if self._holds(element):
                        value = doubt or self._scope(element).expand(element.text.strip())
                        self._properties[element.kind] = value
            except UnevaluableError as error:
                self._properties[element.kind] = error

    def _import(self, element: Element, *groups: Element) -> None:
        written = element.attributes.get("project", "")
        if _INSTALLED.search(written):
            self._stand_in(element, re.split(r"[/\\)]", written.lower())[-1])
            return
        try:
            with self._at(element):
                if not self._holds(*groups, element):
                    return
                files = self._files(element, "project")
        except UnevaluableError:
            if (
                f"exists('{written.lower()}')"
                not in element.attributes.get("condition", "").lower()
            ):
                raise
            self.passed_over.append(written)
            return
        for file in files:
            if not file.is_file():
                raise SpecError(f"{self.place(element)}: it imports {file}, which is missing")
            self._load(file)

    def _stand_in(self, element: Element, name: str) -> None:
        """Does what one of Visual Studio's own files would."""
        if name not in _FORCING:
            return
        self._force(element, f"ForceImportBefore{_FORCING[name]}")
        shared = f"Directory.Build.{name.rpartition('.')[2]}"
        if name == "microsoft.cpp.props":
            self._load(_DEFAULTS)
        elif folder := folder_holding(self._file.parent, shared):
            self._load(as_on_disk(folder / shared))
        self._force(element, f"ForceImportAfter{_FORCING[name]}")

    def _force(self, element: Element, name: str) -> None:
        """Reads the sheet that a property names. As in MSBuild, one that is absent is no error."""
        scope = self._scope(element)
        with self._at(element):
            written = unquote(known(scope.properties.get(name.lower(), "")).strip())
            sheet = as_on_disk(Path(joined(self._file.parent.as_posix(), written)))
            if sheet.is_file():
                self._load(sheet)
            elif PureWindowsPath(written).drive and not sheet.drive:
                advice = f"pass --property {name}=FILE"
                raise UnevaluableError(f"{name} is {written:.200}, on another machine: {advice}")

    def _load(self, file: Path) -> None:
        if file in self._imported:
            return
        self._imported.add(file)
        if len(self._imported) > MAX_IMPORTS:
            raise SpecError(f"with {file}, it imports more than the limit of {MAX_IMPORTS} files")
        try:
            top = parse_project(read_text(file), file)
        except SpecError as error:
            raise SpecError(f"{os.path.relpath(file, self._file.parent)}: {error}") from error
        self._read(top, None)

    def _entries(self, group_kind: str, kind: str) -> Iterator[tuple[_ElementGroup, Element]]:
        for group in self._groups:
            if group.element.kind == group_kind:
                yield from ((group, e) for e in group.element.children if e.kind == kind)

    def _files(self, element: Element, attribute: str) -> dict[Path, str]:
        """Each file that the attribute lists, and how it is written there."""
        scope = self._scope(element)
        files = {}
        for written in _split(scope.expand(element.attributes.get(attribute, ""))):
            if "*" in written or "?" in written:
                pattern = joined(glob.escape(scope.folder.as_posix()), written)
                for match in sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207
                    files[Path(match)] = os.path.relpath(match, scope.folder)
            else:
                files[scope.path(written)] = written
        return files

    def _set_metadata(self, item: Item, parent: Element, group: _ElementGroup | None) -> None:
        """Lays one element's settings over the item's. Those of a definition come with `group`."""
        attributes = [
            Element(name, {}, parent.file, parent.line, text)
            for name, text in parent.attributes.items()
            if name not in _ITEM_ATTRIBUTES
        ]
        for element in (*attributes, *parent.children):
            outer = (group.element, parent) if group else ()
            try:
                with self._at(element):
                    if not self._holds(*outer, element, metadata=item.metadata):
                        continue
                    text = self._scope(element, item.metadata).expand(element.text.strip())
                    item.metadata[element.kind] = (group and group.doubt) or text
            except UnevaluableError as error:
                item.metadata[element.kind] = error
            item.written.setdefault(element.kind, []).append(element.text)


def _split(text: str) -> list[str]:
    return [unquote(part.strip()) for part in text.split(";") if part.strip()]


def _well_known(path: Path, written: str) -> dict[str, Value]:
    return {
        "identity": written,
        "filename": path.stem,
        "extension": path.suffix,
        "fullpath": path.as_posix(),
        "rootdir": path.anchor,
        "directory": f"{path.parent.relative_to(path.anchor).as_posix()}/",
        "relativedir": re.sub(r"[^/\\]*$", "", written),
        "recursivedir": UnevaluableError("%(RecursiveDir) can be evaluated only by MSBuild"),
    }


def _reserved(file: Path) -> dict[str, Value]:
    """The properties that come from where the project is."""
    solution = _solution(file) or file
    return {
        "msbuildprojectdirectory": file.parent.as_posix(),
        "msbuildprojectfile": file.name,
        "msbuildprojectfullpath": file.as_posix(),
        "msbuildprojectname": file.stem,
        "projectdir": f"{file.parent.as_posix()}/",
        "projectfilename": file.name,
        "projectname": file.stem,
        "projectpath": file.as_posix(),
        "solutiondir": f"{solution.parent.as_posix()}/",
        "solutionname": solution.stem,
    }


def _solution(project: Path) -> Path | None:
    """The nearest solution above that lists the project."""
    for folder in project.parents:
        for solution in sorted((*folder.glob("*.sln"), *folder.glob("*.slnx"))):
            if solution.is_file() and os.fsencode(project.name) in solution.read_bytes():
                return solution
    return None
