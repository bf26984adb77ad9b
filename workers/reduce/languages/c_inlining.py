"""Removes a variable, macro, type, parameter or function by changing the places that use it."""

import re
from collections.abc import Iterator

from workers.reduce.languages.c_expressions import OPERATORS, without_element
from workers.reduce.languages.c_syntax import Tokens
from workers.reduce.languages.edits import Edit, Splice


def substitutions(tokens: Tokens) -> Iterator[Edit]:
    """Offers to remove each declaration, and to put its value, or 0, wherever it is named."""
    scopes = [(item, tokens.all.stop) for item in tokens.items]
    for _, brace in tokens.blocks(tokens.all):
        scopes += ((each, tokens.close[brace]) for each in tokens.statements(tokens.inside(brace)))
    for statement, end in scopes:
        for name, value in _values(tokens, statement):
            if uses := _replaced(tokens, name, range(statement.stop, end), value):
                yield [tokens.put(statement), *uses]


def _values(tokens: Tokens, statement: range) -> Iterator[tuple[str, str]]:
    words = tokens.words
    if macro := re.fullmatch(r"#\s*define\s+(\w+)(\s[^\\]*)?", words[statement.start]):
        yield macro[1], f"{macro[2] or ''}\n"
    elif len(names := tokens.declarators(statement)) == 1:
        name, after = words[names[0]], words[names[0] + 1]
        if words[statement.start] == "typedef":
            yield name, tokens.source(range(statement.start + 1, names[0]))
        elif after in ("=", ";", ":"):
            yield name, "0"
        if after == "=":
            yield name, _as_operand(tokens, range(names[0] + 2, statement.stop - 1))


def _as_operand(tokens: Tokens, value: range) -> str:
    text = tokens.source(value)
    return f"({text})" if len(tokens.split(value, OPERATORS)) > 1 else text


def _replaced(tokens: Tokens, name: str, scope: range, value: str) -> list[Splice]:
    places = (at for at in tokens.mentions.get(name, ()) if at in scope)
    return [tokens.put(range(at, at + 1), value) for at in places]


def function_edits(tokens: Tokens) -> Iterator[Edit]:
    """Offers to inline each function that is called once, and to remove each parameter."""
    words = tokens.words
    for item in tokens.items:
        names = tokens.declarators(item)
        brace = next((at for at in tokens.top(item) if words[at] == "{"), None)
        if not (names and brace and words[names[-1] + 1] == "("):
            continue
        name, body = names[-1], tokens.inside(brace)
        parameters = tokens.split(tokens.inside(name + 1))
        calls = {
            at: tokens.split(tokens.inside(at + 1))
            for at in tokens.mentions[words[name]]
            if words[at + 1] == "(" and at != name
        }
        for number, parameter in enumerate(parameters):
            lists = [each for each in (parameters, *calls.values()) if len(each) == len(parameters)]
            edit = [without_element(tokens, each, number) for each in lists]
            for at in tokens.declarators(parameter):
                edit += _replaced(tokens, words[at], body, "0")
            yield edit
        if len(calls) == 1 and (call := min(calls)) not in item:
            yield from _inlined(tokens, item, parameters, body, call)


def _inlined(
    tokens: Tokens, item: range, parameters: list[range], body: range, call: int
) -> Iterator[Edit]:
    words = tokens.words
    around = [brace for _, brace in tokens.blocks(tokens.all) if call in tokens.inside(brace)]
    statements = tokens.statements(body)
    returns = [at for at in body if words[at] == "return"]
    if not around or not statements or returns not in ([], [statements[-1].start]):
        return
    caller = next(each for each in tokens.statements(tokens.inside(around[-1])) if call in each)
    arguments = map(tokens.source, tokens.split(tokens.inside(call + 1)))
    passed = [
        (parameter, argument)
        for parameter, argument in zip(parameters, arguments, strict=False)
        if argument not in [words[at] for at in tokens.declarators(parameter)]
    ]
    own = [*(parameter for parameter, _ in passed), *statements]
    taken = {words[at] for at in tokens.inside(around[0])}
    clashes = taken & {words[at] for each in own for at in tokens.declarators(each)}

    def renamed(text: str) -> str:
        return re.sub(r"(?<![\w.])\w+", lambda word: word[0] + "_" * (word[0] in clashes), text)

    lines = [
        f"{renamed(re.sub(r'^(in|out|inout) ', '', tokens.source(parameter)))} = {argument};"
        for parameter, argument in passed
    ]
    lines += (renamed(tokens.source(each)) for each in statements[: len(statements) - len(returns)])
    if returns:
        value = renamed(_as_operand(tokens, range(returns[0] + 1, body.stop - 1)))
        before, after = range(caller.start, call), range(tokens.close[call + 1] + 1, caller.stop)
        lines.append(f"{tokens.source(before)} {value} {tokens.source(after)}")
    yield [tokens.put(item), tokens.put(caller, "\n".join(lines))]
