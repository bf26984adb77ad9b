"""Reads an MSBuild file into elements that know their file and line."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from app.spec.errors import SpecError

MAX_DEPTH = 64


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
