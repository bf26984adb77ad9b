"""Expands MSBuild's `$(Property)` and `%(Metadata)`, and decides its conditions."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from app.inputs.paths import as_on_disk, joined
from app.inputs.spec.document import SpecError

MAX_VALUE_CHARACTERS = 1_000_000
MAX_LONG_CHARACTERS = 64_000_000
"""For all of a project's long values together, since a few bytes of it can ask for another."""
_LONG = 2000

# Parentheses may nest three deep, as in $([MSBuild]::Function('$(Property)')).
_INSIDE = r"(?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+"
_REFERENCE = re.compile(rf"([$%@])\(({_INSIDE})\)")
_NAME = re.compile(r"[A-Za-z_][\w-]*")
_CALL = re.compile(r"(\[[\w.]+\]::|[\w-]+\.)(\w+)\((.*)\)", re.DOTALL)
_QUOTED = rf"'(?:[$%@]\({_INSIDE}\)|[^'])*+'"
_ARGUMENT = re.compile(rf"{_QUOTED}|`[^`]*`|\"[^\"]*\"|(?:[$%@]\({_INSIDE}\)|[^,\s])++")
_TOKEN = re.compile(rf"{_QUOTED}|[$%@]\({_INSIDE}\)|[=!<>]=|[\w.-]+|\S")
_TRUTHS = dict.fromkeys(("true", "on", "yes"), True) | dict.fromkeys(("false", "off", "no"), False)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_METHODS: dict[str, Callable[..., object]] = {
    "contains": lambda text, part: part in text,
    "startswith": lambda text, part: text.startswith(part),
    "endswith": lambda text, part: text.endswith(part),
    "replace": lambda text, old, new: _replaced(text, old, new),
    "trim": lambda text: text.strip(),
    "tolower": str.lower,
    "tolowerinvariant": str.lower,
    "toupper": str.upper,
    "toupperinvariant": str.upper,
}


class UnevaluableError(Exception):
    """Something whose value only MSBuild knows. It matters only once a shader depends on it."""

    place = ""
    """The file and line where it was first met."""


Value = str | UnevaluableError


def known(value: Value) -> str:
    if isinstance(value, UnevaluableError):
        raise value.with_traceback(None)
    return value


def folder_holding(start: Path, name: str) -> Path | None:
    """The nearest folder, from `start` upward, that has a file of this name."""
    return next((f for f in (start, *start.parents) if as_on_disk(f / name).is_file()), None)


def _check_length(length: int) -> None:
    if length > MAX_VALUE_CHARACTERS:
        raise UnevaluableError(f"a value is over {MAX_VALUE_CHARACTERS:,} characters long")


def _replaced(text: str, old: str, new: str) -> str:
    _check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


@dataclass(slots=True)
class Expansions:
    """Counts the characters of the long values that one project has expanded to."""

    characters: int = 0

    def add(self, value: str) -> str:
        self.characters += len(value) if len(value) > _LONG else 0
        if self.characters > MAX_LONG_CHARACTERS:
            raise SpecError(f"it expands past the limit of {MAX_LONG_CHARACTERS:,} characters")
        return value


@dataclass(frozen=True, slots=True)
class PropertyScope:
    """The names that an expression can use, in lower case."""

    properties: Mapping[str, Value]
    folder: Path
    """Where its relative paths start."""
    metadata: Mapping[str, Value]
    expansions: Expansions

    def expand(self, text: str) -> str:
        size = len(text)

        def replace(reference: re.Match[str]) -> str:
            nonlocal size
            value = self._value(reference[1], reference[2].strip())
            _check_length(size := size + len(value))
            return value

        return self.expansions.add(_REFERENCE.sub(replace, text)) if "(" in text else text

    def path(self, written: str) -> Path:
        return as_on_disk(Path(joined(self.folder.as_posix(), written.strip())))

    def holds(self, condition: str) -> bool:
        if not condition.strip():
            return True
        try:
            return _Condition(condition, self).decide()
        except (IndexError, ValueError, RecursionError):
            raise UnevaluableError(f'the condition "{condition:.200}" is not understood') from None

    def _value(self, mark: str, inside: str) -> str:
        if mark == "%":
            return known(self.metadata.get(inside.rpartition(".")[2].lower(), ""))
        if mark == "$" and _NAME.fullmatch(inside):
            if inside.lower() not in self.properties:
                raise UnevaluableError(
                    f"the property $({inside}) is not defined: pass --property {inside}=VALUE"
                )
            return known(self.properties[inside.lower()])
        if mark == "$" and (call := _CALL.fullmatch(inside)):
            arguments = [self.expand(word.strip("'`\"")) for word in _ARGUMENT.findall(call[3])]
            if (result := self._call(call[1], call[2].lower(), arguments)) is not None:
                return result
        raise UnevaluableError(f"{mark}({inside:.200}) can be evaluated only by MSBuild")

    def _call(self, owner: str, function: str, arguments: list[str]) -> str | None:
        match owner.lower(), function, arguments:
            case "[msbuild]::", "getdirectorynameoffileabove", [start, name]:
                return str(folder_holding(self.path(start), name) or "")
            case "[msbuild]::", "getpathoffileabove", [name, *starts]:
                start = "".join(starts) or self.expand("$(MSBuildThisFileDirectory)")
                folder = folder_holding(self.path(start), name)
                return str(folder / name) if folder else ""
            case "[msbuild]::", "ensuretrailingslash", [text]:
                return text if text[-1:] in "/\\" else text + "\\"
            case "[msbuild]::", "normalizepath" | "normalizedirectory", _:
                path = self.folder.as_posix()
                for part in arguments:
                    path = joined(path, part)
                return path + "/" * (function == "normalizedirectory")
            case "[system.io.path]::", "getfullpath", [text]:
                return joined(self.folder.as_posix(), text) + "/" * text.endswith(("/", "\\"))
            case _ if owner.endswith(".") and function in _METHODS:
                try:
                    return str(_METHODS[function](self._value("$", owner[:-1]), *arguments))
                except TypeError:
                    return None
        return None


_Truth = bool | UnevaluableError


class _Condition:
    """Parses and decides at once. A part that is unknown is harmless if the rest decides."""

    def __init__(self, text: str, scope: PropertyScope) -> None:
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self._scope = scope

    def decide(self) -> bool:
        truth = self._chain("or")
        self._expect("")
        if isinstance(truth, UnevaluableError):
            raise truth
        return truth

    def _take(self, token: str) -> bool:
        found = self._tokens[-1].lower() == token
        if found:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise ValueError(token)

    def _chain(self, word: str) -> _Truth:
        deciding = word == "or"
        parts: list[_Truth] = []
        while not parts or self._take(word):
            parts.append(self._chain("and") if deciding else self._factor())
        if deciding in parts:
            return deciding
        return next((part for part in parts if not isinstance(part, bool)), not deciding)

    def _factor(self) -> _Truth:
        if self._take("!"):
            truth = self._factor()
            return not truth if isinstance(truth, bool) else truth
        if self._take("("):
            truth = self._chain("or")
            self._expect(")")
            return truth
        left, operation, right = self._tokens.pop(), "", ""
        if self._take("("):
            left, operation = self._tokens.pop(), left.lower()
            self._expect(")")
        elif self._tokens[-1] in ("==", "!=", *_ORDERS):
            operation, right = self._tokens.pop(), self._tokens.pop()
        try:
            return self._apply(operation, self._text(left), self._text(right))
        except UnevaluableError as error:
            return error

    def _text(self, token: str) -> str:
        return self._scope.expand(token[1:-1] if token.startswith("'") else token)

    def _apply(self, operation: str, left: str, right: str) -> bool:
        if operation == "exists":
            return bool(left.strip()) and self._scope.path(left).exists()
        if operation == "hastrailingslash":
            return left.endswith(("/", "\\"))
        if operation in _ORDERS:
            versions = ([*map(int, re.sub(r"(\.0+)+$", "", v).split("."))] for v in (left, right))
            return bool(_ORDERS[operation](*versions))
        first, second = (_TRUTHS.get(text.lower(), text.lower()) for text in (left, right))
        if operation in ("==", "!="):
            return (first == second) == (operation == "==")
        if operation or not isinstance(first, bool):
            raise ValueError(operation)
        return first
