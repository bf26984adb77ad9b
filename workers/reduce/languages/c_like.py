"""The order in which HLSL, GLSL, Slang, C and C++ are cut down."""

from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial

from workers.reduce.languages import c_declarations as declarations
from workers.reduce.languages.c_declarations import DeclarationGraph
from workers.reduce.languages.c_expressions import call_edits, expression_edits
from workers.reduce.languages.c_inlining import function_edits, substitutions
from workers.reduce.languages.c_statements import statement_cuts, unwrappings
from workers.reduce.languages.c_syntax import Tokens, is_directive, laid_out, tokens_of
from workers.reduce.languages.edits import Cuts, Edit, Language, Pass, cuts_of


class CLike(Language):
    def tidy(self, text: str) -> str:
        return laid_out(text)

    def passes(self, current: Callable[[], str], entries: Set[str]) -> Iterator[Pass]:
        return _Round(current, entries).passes()

    def literals(self, text: str) -> Cuts[str]:
        tokens = tokens_of(text)
        strings = (
            range(at, at + 1)
            for at, word in enumerate(tokens.words)
            if word.endswith('"') and word != '""' and not is_directive(word)
        )
        return cuts_of(text, [[tokens.put(string, '""')] for string in strings])


class _Round:
    """Goes through the declarations from the last, as callers stand after what they call.

    What a cut leaves unused is removed before any compile is spent on its insides.
    """

    def __init__(self, current: Callable[[], str], entries: Set[str]) -> None:
        self._current, self._entries = current, entries
        self._needed: set[str] = set()

    def passes(self) -> Iterator[Pass]:
        steps = (
            [declarations.nameless_items, declarations.conditionals],
            self._each_item(self._coarse),
            [declarations.every_item, _whole(function_edits), _whole(substitutions)],
            self._each_item(self._fine),
        )
        for step in steps:
            yield from self._unused()
            yield from step

    def _unused(self) -> Iterator[Pass]:
        yield lambda text: DeclarationGraph(text, self._entries).cuts(self._needed)
        self._needed.update(DeclarationGraph(self._current(), self._entries).unused())

    def _each_item(self, passes_for: Callable[[int], Iterator[Pass]]) -> Iterator[Pass]:
        done: set[str] = set()
        while True:
            tokens = tokens_of(before := self._current())
            for item in (item for item in tokens.items[::-1] if tokens.source(item) not in done):
                start = tokens.spans[item.start][0]
                yield from passes_for(start)
                now = tokens_of(self._current())
                done |= {tokens.source(item), now.source(_item_at(now, start))}
                if self._current() != before:
                    yield from self._unused()
                    break
            else:
                return

    def _coarse(self, start: int) -> Iterator[Pass]:
        depth = 0
        while (depth := depth + 1) <= self._depth(start):
            yield partial(_statements, start=start, depth=depth)
        if depth > 1:
            yield _within(start, _calls)
            yield _within(start, unwrappings)

    def _fine(self, start: int) -> Iterator[Pass]:
        yield _within(start, expression_edits)

    def _depth(self, start: int) -> int:
        tokens = tokens_of(self._current())
        return max((depth for depth, _ in tokens.blocks(_item_at(tokens, start))), default=0)


def _item_at(tokens: Tokens, start: int) -> range:
    """An item is known by its first character, which no cut inside it moves."""
    return next((item for item in tokens.items if tokens.spans[item.start][0] == start), range(0))


def _statements(text: str, start: int, depth: int) -> Cuts[str]:
    tokens = tokens_of(text)
    return statement_cuts(tokens, _item_at(tokens, start), depth)


def _calls(tokens: Tokens, item: range) -> Iterator[Edit]:
    functions = {name for other in tokens.items for name in tokens.declared(other)}
    return call_edits(tokens, item, functions)


def _within(start: int, find: Callable[[Tokens, range], Iterable[Edit]]) -> Pass:
    return _whole(lambda tokens: find(tokens, item) if (item := _item_at(tokens, start)) else ())


def _whole(find: Callable[[Tokens], Iterable[Edit]]) -> Pass:
    """Tries edits one at a time, from the end of the text, and an outer one before an inner."""

    def cuts(text: str) -> Cuts[str]:
        edits = sorted(find(tokens_of(text)), key=lambda edit: (-edit[0].end, edit[0].start))
        return cuts_of(text, edits, grouped=False)

    return cuts
