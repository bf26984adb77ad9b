"""Decides which variables of an action a recording holds. CI's environment has secrets in it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from app.inputs.variables import LARGEST_SCRIPT, OF_THE_MACHINE, READ_BY_MANY, SECRET_NAME
from workers.compilers.family import Family

HOLDS_A_SECRET = "its words hold a secret"

_NAME = re.compile(rb"\b[A-Z_][A-Z0-9_]{1,99}\b")
_VALID_NAME = re.compile(r"[A-Za-z_]\w{0,199}", re.ASCII)
_SHORTEST_SECRET = 8


class VariableRule:
    """A variable that the build set is written with its value, and an inherited one only named."""

    def __init__(self, own: Mapping[str, str]) -> None:
        self._own = own
        long = {name: value for name, value in own.items() if len(value) >= _SHORTEST_SECRET}
        private = {name: value for name, value in long.items() if not _is_path(value)}
        self._private = list(private.values())
        self._secrets = {v: name for name, v in private.items() if SECRET_NAME.search(name)}
        self._named_in = cache(self._names_in_file)

    def secret_in(self, words: Iterable[str]) -> bool:
        return any(secret in word for word in words for secret in self._secrets)

    def masked(self, words: Iterable[str]) -> list[str]:
        found = list(words)
        for secret, name in self._secrets.items():
            found = [word.replace(secret, f"${name}") for word in found]
        return found

    def is_the_builds_own(self, name: str, value: str) -> bool:
        """Tells whether a variable's value may be written: no part of it was inherited."""
        return self._own.get(name) != value and not any(text in value for text in self._private)

    def split(
        self,
        words: Sequence[str],
        variables: Mapping[str, str],
        family: Family,
        sources: Iterable[str],
    ) -> tuple[dict[str, str], list[str]]:
        """Gives the variables to write, and the names of the inherited ones that it may read.

        That is a guess from its words and its `sources`. If it misses one that matters, the
        repeat differs from the recorded run, and is not passed.
        """
        written, inherited = {}, []
        named = {name for path in sources for name in self._named_in(path, family)}
        named.update(_names(os.fsencode(" ".join(words))) if family.opaque else ())
        for name, value in variables.items():
            if not _VALID_NAME.fullmatch(name):
                continue
            if self.is_the_builds_own(name, value):
                written[name] = value
            elif name not in OF_THE_MACHINE and not SECRET_NAME.search(name):
                is_general = family.opaque and READ_BY_MANY.fullmatch(name)
                if is_general or name in named or family.reads_variable(name):
                    inherited.append(name)
        return dict(sorted(written.items())), sorted(inherited)

    def _names_in_file(self, path: str, family: Family) -> set[str]:
        with suppress(OSError), Path(path).open("rb") as file:
            text = file.read(LARGEST_SCRIPT)
            found = _names(text) if family.opaque else family.variables_named(path, text)
            return self._own.keys() & found
        return set()


def _names(text: bytes) -> set[str]:
    return {name.decode() for name in set(_NAME.findall(text))}


def _is_path(value: str) -> bool:
    return value.startswith("/") and any(map(os.path.exists, value.split(":")))
