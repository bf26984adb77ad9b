"""Removes statements and members from the blocks of one declaration, and unwraps control flow."""

from collections.abc import Iterator
from itertools import groupby

from workers.reduce.languages.c_declarations import is_conditional
from workers.reduce.languages.c_syntax import Tokens
from workers.reduce.languages.edits import Cuts, Edit, Splice, spliced

_COMPOUND = ("if", "for", "while", "switch", "do", "try", "{")


def statement_cuts(tokens: Tokens, item: range, depth: int) -> Cuts[str]:
    """Offers the statements at one depth, the last first. A function keeps its final `return`."""
    found = [
        (brace, statement)
        for level, brace in tokens.blocks(item)
        if level == depth
        for statement in tokens.statements(tokens.inside(brace))
        if not is_conditional(first := tokens.words[statement.start])
        and not (depth == 1 and first == "return")
    ][::-1]

    def make(chosen: range) -> str:
        by_block = groupby(found[chosen.start : chosen.stop][::-1], key=lambda pair: pair[0])
        runs = ((brace, [statement for _, statement in pairs]) for brace, pairs in by_block)
        return spliced(tokens.text, (s for brace, run in runs for s in _remove(tokens, brace, run)))

    return Cuts(len(found), make)


def _remove(tokens: Tokens, brace: int, run: list[range]) -> Iterator[Splice]:
    """Removes a run of statements, but for the variables that are used after it.

    Such a variable takes the value of an earlier one that the run read, or else 0, so that a
    long chain of values loses its middle at once and what it starts from stays in use.
    """
    words = tokens.words
    used_later = set(words[run[-1].stop : tokens.close[brace]])
    read = set(words[run[0].start : run[-1].stop])
    earlier = {
        tuple(words[statement.start : name]): words[name]
        for statement in tokens.statements(range(brace + 1, run[0].start))
        for name in tokens.declarators(statement)[:1]
        if words[name] in read
    }
    for statement in run:
        names = tokens.declarators(statement)
        if not any(words[name] in used_later for name in names):
            yield tokens.put(statement)
        elif len(names) == 1 and words[names[0] + 1] == "=" and words[names[0] + 2] != "{":
            value = earlier.get(tuple(words[statement.start : names[0]]), "0")
            yield tokens.put(range(names[0] + 1, statement.stop), f"= {value};")


def unwrappings(tokens: Tokens, item: range) -> Iterator[Edit]:
    """Offers to put a branch or a body in the place of each `if`, loop or block."""
    words = tokens.words
    for _, brace in tokens.blocks(item):
        for statement in tokens.statements(tokens.inside(brace)):
            top = [at for at in tokens.top(statement) if words[at] != "["]
            if not top or words[top[0]] not in _COMPOUND:
                continue
            bodies = [tokens.inside(at) for at in top if words[at] == "{"]
            if not bodies and len(top) > 2:
                bodies = [range(top[2], statement.stop)]
            clauses = tokens.split(tokens.inside(top[1]), ";") if words[top[0]] == "for" else []
            start = f"{tokens.source(clauses[0])};" if len(clauses) > 1 else ""
            for body in bodies:
                yield [tokens.put(statement, f"{start}\n{tokens.source(body)}\n")]
            for at in top:
                if words[at] == "else":
                    yield [tokens.put(range(at, statement.stop))]
