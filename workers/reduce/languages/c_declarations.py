"""Removes what stands at the top of a file: declarations, directives and conditional groups."""

import re
from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import pairwise

from workers.reduce.languages.c_syntax import MEMBER_ACCESS, Tokens, is_directive, tokens_of
from workers.reduce.languages.edits import Cuts, Edit, cuts_of, reached, roots_of, spliced

_CONDITIONAL = re.compile(r"#\s*(if|el|endif)")


class DeclarationGraph:
    """Which of a file's items use the names that which others declare."""

    def __init__(self, text: str, entries: Set[str]) -> None:
        self._tokens = tokens = tokens_of(text)
        declared = [tokens.declared(item) for item in tokens.items]
        declarers = defaultdict(list)
        for number, names in enumerate(declared):
            for name in names:
                declarers[name].append(number)
        self._uses = [
            {other for name in _used(tokens, item) - names for other in declarers.get(name, ())}
            for item, names in zip(tokens.items, declared, strict=True)
        ]
        self._anchors = [n for n, names in enumerate(declared) if not names or names & entries]
        self._unused = roots_of(self._uses, self._anchors)

    def unused(self) -> list[str]:
        """Gives the declarations that nothing uses, other than entry points."""
        return [self._tokens.source(self._tokens.items[number]) for number in self._unused]

    def cuts(self, needed: Set[str]) -> Cuts[str]:
        """Each cut takes an unused declaration that is not `needed`, and all that only it uses."""
        tokens = self._tokens
        loose = [
            n for n, text in zip(self._unused, self.unused(), strict=True) if text not in needed
        ]

        def make(chosen: range) -> str:
            roots = {*self._anchors, *self._unused} - {loose[number] for number in chosen}
            kept = reached(self._uses, roots)
            dead = (item for number, item in enumerate(tokens.items) if number not in kept)
            return spliced(tokens.text, map(tokens.put, dead))

        return Cuts(len(loose), make)


def _used(tokens: Tokens, item: range) -> set[str]:
    """Assembly, root signatures and macros name things inside a single token."""
    words = tokens.words
    used = {words[at] for at in item if words[at - 1] not in MEMBER_ACCESS}
    packed = [word for word in used if is_directive(word) or word.endswith('"')]
    return used.union(*(re.findall(r"\w+", word) for word in packed))


def nameless_items(text: str) -> Cuts[str]:
    """Offers to remove what declares nothing, such as `#include`, `#pragma` and assembly."""
    tokens = tokens_of(text)
    return _removals(tokens, (item for item in tokens.items if not tokens.declared(item)))


def every_item(text: str) -> Cuts[str]:
    """Offers to remove each item without what it uses, and each whole namespace."""
    tokens = tokens_of(text)
    items = {*tokens.items, *tokens.statements(tokens.all)}
    return _removals(tokens, sorted(items, key=lambda item: item.stop))


def _removals(tokens: Tokens, items: Iterable[range]) -> Cuts[str]:
    edits = [[tokens.put(item)] for item in items if not is_conditional(tokens.words[item.start])]
    return cuts_of(tokens.text, edits[::-1])


def is_conditional(word: str) -> bool:
    return bool(_CONDITIONAL.match(word))


def conditionals(text: str) -> Cuts[str]:
    """Offers to put nothing, or one of its branches, in the place of each `#if` to `#endif`."""
    tokens = tokens_of(text)
    edits: list[Edit] = []
    groups: list[list[int]] = []
    for at in tokens.all:
        if not (kind := _CONDITIONAL.match(tokens.words[at])):
            continue
        if kind[1] == "if":
            groups.append([])
        if groups:
            groups[-1].append(at)
        if groups and kind[1] == "endif":
            marks = groups.pop()
            for start, end in pairwise(marks):
                around = range(marks[0], start + 1), range(end, at + 1)
                edits.append([*map(tokens.put, around)])
            edits.append([tokens.put(range(marks[0], at + 1))])
    return cuts_of(text, edits[::-1], grouped=False)
