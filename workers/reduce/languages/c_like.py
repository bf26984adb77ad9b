"""The passes that cut down HLSL, GLSL, Slang, C and C++, and the order in which they are tried."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from itertools import groupby, pairwise

from workers.reduce.languages.c_syntax import (
    CONTROL,
    MEMBER_ACCESS,
    Tokens,
    is_directive,
    is_name,
    laid_out,
    tokens_of,
    word_set,
)
from workers.reduce.languages.edits import (
    Cuts,
    Edit,
    Language,
    Pass,
    Splice,
    cuts_of,
    reached,
    roots_of,
    spliced,
)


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
            [nameless_items, conditionals],
            self._each_item(self._coarse),
            [every_item, _whole(function_edits), _whole(substitutions)],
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


# Passes that remove what stands at the top of a file: declarations, directives and `#if` groups.

_CONDITIONAL = re.compile(r"#\s*(if|el|endif)")


class DeclarationGraph:
    """For each item at the top of a file, the other items that declare the names that it uses."""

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
    edits = [[tokens.put(item)] for item in items if not _is_conditional(tokens.words[item.start])]
    return cuts_of(tokens.text, edits[::-1])


def _is_conditional(word: str) -> bool:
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


# Passes that remove statements and members from one declaration, and unwrap control flow.

_COMPOUND = ("if", "for", "while", "switch", "do", "try", "{")


def statement_cuts(tokens: Tokens, item: range, depth: int) -> Cuts[str]:
    """Offers the statements at one depth, the last first. A function keeps its final `return`."""
    found = [
        (brace, statement)
        for level, brace in tokens.blocks(item)
        if level == depth
        for statement in tokens.statements(tokens.inside(brace))
        if not _is_conditional(first := tokens.words[statement.start])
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


# Passes that remove parts of expressions, lists and declarators, or put constants in their place.

_ASSIGNMENTS = word_set("= += -= *= /= %= &= |= ^= <<= >>=")
_OPERATORS = _ASSIGNMENTS | word_set("+ - * / % & | ^ << >> && || == != < > <= >= ? :")
_PREFIXES = word_set("- ! ~ * & ++ --")


def call_edits(tokens: Tokens, item: range, functions: Set[str]) -> Iterator[Edit]:
    """Offers to put 0 or an argument in the place of each call of one of these functions."""
    own = tokens.declarators(item)
    for at in item:
        if tokens.words[at] in functions and tokens.words[at + 1] == "(" and at not in own:
            arguments = tokens.split(tokens.inside(at + 1))
            for value in ("0", *map(tokens.source, arguments)):
                yield [tokens.put(range(at, tokens.close[at + 1] + 1), value)]


def expression_edits(tokens: Tokens, item: range) -> Iterator[Edit]:
    statements = [item]
    for at in item:
        if tokens.is_block(at):
            statements += tokens.statements(tokens.inside(at))
        elif tokens.words[at] in ("(", "[", "{"):
            for clause in tokens.split(tokens.inside(at), ";"):
                yield from _list_edits(tokens, clause, is_value=True)
    for statement in statements:
        first = tokens.words[statement.start]
        if first == "return":
            yield [tokens.put(statement)]
        if not is_directive(first):
            ends = (at for at in tokens.top(statement) if tokens.words[at] in (";", "{"))
            head = range(statement.start + (first == "return"), next(ends, statement.stop))
            yield from _list_edits(tokens, head, is_value=first == "return")


def _without_element(tokens: Tokens, elements: list[range], number: int) -> Splice:
    """Removes one element of a list, with a comma if it has one."""
    start, stop = elements[number].start, elements[number].stop
    return tokens.put(
        range(start - 1, stop) if number else range(start, stop + (len(elements) > 1))
    )


def _list_edits(tokens: Tokens, part: range, *, is_value: bool) -> Iterator[Edit]:
    elements = tokens.split(part)
    for number, element in enumerate(elements):
        if is_value or number:
            yield [_without_element(tokens, elements, number)]
        yield from _operator_edits(tokens, element, is_value=is_value)


def _operator_edits(tokens: Tokens, element: range, *, is_value: bool) -> Iterator[Edit]:
    operands = tokens.split(element, _OPERATORS)
    signs = ["", *(tokens.words[operand.stop] for operand in operands[:-1])]
    for number, (sign, operand) in enumerate(zip(signs, operands, strict=True)):
        if number:
            yield [tokens.put(range(operand.start - 1, operand.stop))]
        if operand != operands[-1] and (not number or sign in _ASSIGNMENTS):
            rest = range(operand.start, element.stop)
            if number or is_value:
                yield [tokens.put(rest, "0")]
            if "?" in signs[number + 1 :]:
                for branch in tokens.split(rest, ("?", ":"))[1:]:
                    yield [tokens.put(rest, tokens.source(branch))]
            yield [tokens.put(range(operand.start, operand.stop + 1))]
        if tokens.words[operand.start] not in CONTROL:
            replaceable = sign != ":" if number else is_value
            yield from _operand_edits(tokens, operand, is_value=replaceable)


def _operand_edits(tokens: Tokens, operand: range, *, is_value: bool) -> Iterator[Edit]:
    words, top = tokens.words, list(tokens.top(operand))
    declares = any(
        (is_name(words[a]) or words[a] == "<") and is_name(words[b]) for a, b in pairwise(top)
    )
    if not declares:
        if is_value and (len(operand) > 1 or is_name(words[operand.start])):
            yield [tokens.put(operand, "0")]
            yield [tokens.put(operand, "1")]
        for at in (at for at in top if words[at] == "("):
            for argument in tokens.split(tokens.inside(at)):
                if len(argument) > 1 or is_name(words[argument.start]):
                    yield [tokens.put(operand, tokens.source(argument))]
    for place, at in enumerate(top):
        word, end = words[at], tokens.close[at] + 1
        leads = not place and end < operand.stop and (word == "(" or word in _PREFIXES)
        qualifies = declares and is_name(word) and is_name(words[end]) and place + 2 < len(top)
        if word in ("[", "<") or leads or qualifies:
            yield [tokens.put(range(at, end))]
        elif word in MEMBER_ACCESS and end < operand.stop and words[end + 1] != "(":
            yield [tokens.put(range(at, end + 1))]
        elif word.startswith("__") and words[end] == "(" and place + 2 < len(top):
            yield [tokens.put(range(at, tokens.close[end] + 1))]


# Passes that remove a variable, macro, type, parameter or function by changing its uses.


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
    return f"({text})" if len(tokens.split(value, _OPERATORS)) > 1 else text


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
            edit = [_without_element(tokens, each, number) for each in lists]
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
