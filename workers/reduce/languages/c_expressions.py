"""Removes the parts of expressions, lists and declarators, or puts constants in their place."""

from collections.abc import Iterator, Set
from itertools import pairwise

from workers.reduce.languages.c_syntax import (
    CONTROL,
    MEMBER_ACCESS,
    Tokens,
    is_directive,
    is_name,
    word_set,
)
from workers.reduce.languages.edits import Edit, Splice

_ASSIGNMENTS = word_set("= += -= *= /= %= &= |= ^= <<= >>=")
OPERATORS = _ASSIGNMENTS | word_set("+ - * / % & | ^ << >> && || == != < > <= >= ? :")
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


def without_element(tokens: Tokens, elements: list[range], number: int) -> Splice:
    """Removes one element of a list, with a comma if it has one."""
    start, stop = elements[number].start, elements[number].stop
    return tokens.put(
        range(start - 1, stop) if number else range(start, stop + (len(elements) > 1))
    )


def _list_edits(tokens: Tokens, part: range, *, is_value: bool) -> Iterator[Edit]:
    elements = tokens.split(part)
    for number, element in enumerate(elements):
        if is_value or number:
            yield [without_element(tokens, elements, number)]
        yield from _operator_edits(tokens, element, is_value=is_value)


def _operator_edits(tokens: Tokens, element: range, *, is_value: bool) -> Iterator[Edit]:
    operands = tokens.split(element, OPERATORS)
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
