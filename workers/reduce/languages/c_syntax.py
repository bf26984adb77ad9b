"""Finds the statements and declarations of HLSL, GLSL, Slang, C and C++ by their brackets.

This is no parser. It accepts any text, whatever dialect or macros it uses, and a wrong guess
costs only a candidate that does not compile. Every `range` here is one of token numbers.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

from workers.reduce.languages.edits import Splice

_STRING = r'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(
    rf"""(?P<comment>//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|\\\n)
    |^[ \t]*\#(?:\\\n|{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)|[^\n])*
    |(?:u8|[uUL])?(?:R"(?P<fence>[^(\s]{{0,16}})\(.*?(?:\)(?P=fence)"|\Z)|{_STRING})
    |[uUL]?'(?:\\.|[^'\\\n]){{1,16}}'
    |\.?\d(?:[eEpP][+-]|'\w|[\w.])*
    |[\w$]+
    |<<=|>>=|\.\.\.|->|::|\+\+|--|&&|\|\||<<|>>|[-+*/%&|^!=<>]=|\S""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_OPENERS = {")": "(", "]": "[", "}": "{"}
_MAX_TEMPLATE_ARGUMENTS = 16


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


CONTROL = word_set("if else for while do switch case default return break continue goto")
KEYWORDS = CONTROL | word_set(
    "void char short int long float double signed unsigned const volatile static extern inline "
    "struct union enum typedef sizeof register"
)
"""Reserved in all these languages, so never a name of the user's."""
MEMBER_ACCESS = (".", "->")
_AGGREGATES = word_set("struct union enum class uniform buffer in out")
_SHARE_MEMBERS = word_set("cbuffer tbuffer uniform buffer in out")
_AFTER_DECLARED = word_set("( ) [ ; = , : { final __attribute__ __asm__")
_BEFORE_DECLARED = word_set("> >> * & && } , ::")


def is_name(word: str) -> bool:
    return word.isidentifier()


def is_directive(word: str) -> bool:
    return word.startswith("#")


class Tokens:
    """A text as tokens, without comments. A whole preprocessor directive is one token."""

    def __init__(self, text: str) -> None:
        found = [match for match in _TOKEN.finditer(text) if not match["comment"]]
        self.text, self.all = text, range(len(found))
        self.words = [*(match[0].strip() for match in found), "", ""]
        """The empty ones at the end let any token's neighbours be looked at."""
        self.spans = [match.span() for match in found]
        self.close = list(range(len(self.words)))
        """For a token that opens a bracket, the one that closes it; for any other, itself."""
        self._pair_brackets()
        marks = (
            word == ";" or is_directive(word) or (word == "{" and self.words[at - 1] == ")")
            for at, word in enumerate(self.words)
        )
        self._statement_marks = list(accumulate(marks, initial=0))

    def _pair_brackets(self) -> None:
        words, opened = self.words, list[int]()
        for at, word in enumerate(words):
            if word in ("(", "[", "{"):
                opened.append(at)
            elif word in _OPENERS and opened and words[opened[-1]] == _OPENERS[word]:
                self.close[opened.pop()] = at
            elif word == "<" and is_name(words[at - 1]):
                for end, inner in enumerate(words[at + 1 : at + _MAX_TEMPLATE_ARGUMENTS], at + 1):
                    if inner == ">":
                        self.close[at] = end
                    if not (inner.replace("_", "a").isalnum() or inner in (",", "::", "*")):
                        break

    def source(self, part: range) -> str:
        return self.text[self.spans[part.start][0] : self.spans[part.stop - 1][1]] if part else ""

    def put(self, part: range, text: str = "") -> Splice:
        return Splice(self.spans[part.start][0], self.spans[part.stop - 1][1], text)

    def inside(self, opener: int) -> range:
        return range(opener + 1, max(self.close[opener], opener + 1))

    def top(self, part: range) -> Iterator[int]:
        """Yields its tokens that are in no bracket of its own, and the openers of those."""
        at = part.start
        while at < part.stop:
            yield at
            at = self.close[at] + 1

    def split(self, part: range, separators: Container[str] = (",",)) -> list[range]:
        """Cuts it at separators outside brackets. One with nothing before it separates nothing."""
        pieces, start = [], part.start
        for at in self.top(part):
            if self.words[at] in separators and self.close[at] == at > start:
                pieces.append(range(start, at))
                start = at + 1
        return [*pieces, range(start, part.stop)] if start < part.stop else pieces

    def is_block(self, at: int) -> bool:
        """Tells braces that hold statements from those of a list, or of nothing."""
        marks = self._statement_marks
        return self.words[at] == "{" and marks[self.close[at]] > marks[at + 1]

    def blocks(self, part: range) -> list[tuple[int, int]]:
        """Gives the depth, from 1, and the opening brace of each block in it."""
        found, ends = [], list[int]()
        for at in part:
            if self.words[at] == "{" and self.is_block(at):
                while ends and ends[-1] < at:
                    ends.pop()
                ends.append(self.close[at])
                found.append((len(ends), at))
        return found

    def statements(self, part: range) -> list[range]:
        words, found = self.words, []
        start, aggregate = part.start, False
        for at in self.top(part):
            word, end = words[at], min(self.close[at] + 1, part.stop)
            after = words[end]
            if word == "{":
                names_follow = aggregate and words[at - 1] != ")"
                ends = not (
                    after in (";", ",", ".", "=", "else", "catch")
                    or (after == "while" and words[start] == "do")
                    or (names_follow and (is_name(after) or after == "*"))
                )
            else:
                ends = after != "else" if word == ";" else is_directive(word) and at == start
                aggregate = aggregate or word in _AGGREGATES
            if ends or end == part.stop:
                found.append(range(start, end))
                start, aggregate = end, False
        return found

    @cached_property
    def items(self) -> list[range]:
        """The declarations and directives of the file, of its namespaces and of `extern "C"`."""
        found, scopes = [], [self.all]
        while scopes:
            for statement in self.statements(scopes.pop()):
                head = self.words[statement.start : statement.start + 2]
                brace = next((at for at in self.top(statement) if self.words[at] == "{"), None)
                linkage = head[0] == "extern" and brace == statement.start + 2
                if brace and (linkage or "namespace" in head):
                    scopes.append(self.inside(brace))
                else:
                    found.append(statement)
        return sorted(found, key=lambda item: item.start)

    @cached_property
    def mentions(self) -> dict[str, list[int]]:
        """Where each word stands, other than as the name of a member."""
        found = defaultdict(list)
        for at in self.all:
            if self.words[at - 1] not in MEMBER_ACCESS:
                found[self.words[at]].append(at)
        return found

    def declarators(self, part: range) -> list[int]:
        """Finds the names that a statement or a parameter declares."""
        words, found, in_value = self.words, list[int](), False
        if words[part.start] in CONTROL or words[part.start + 1] == "namespace":
            return []
        for at in self.top(part):
            word, before = words[at], words[at - 1] if at > part.start else ""
            if word in ("=", ":", ",", "{"):
                in_value = word in ("=", ":")
            elif in_value:
                continue
            elif word == "(" and words[at + 1] == "*" and is_name(words[at + 2]) and before:
                return [*found, at + 2]
            elif (
                is_name(word)
                and word not in KEYWORDS
                and word not in _AFTER_DECLARED
                and words[at + 1] in _AFTER_DECLARED
                and (is_name(before) or (before in _BEFORE_DECLARED and at > part.start + 1))
            ):
                found.append(at)
                if words[at + 1] == "(":
                    break
        return found

    def declared(self, item: range) -> set[str]:
        """Gives the names that a declaration adds to the file's scope."""
        words = self.words
        if macro := re.match(r"#\s*define\s+(\w+)", words[item.start]):
            return {macro[1]}
        found, head = self.declarators(item), set[str]()
        for at in self.top(item):
            # Only a function's parameters, or a buffer's register, stand just before a brace.
            if words[at] == "{" and (words[at - 1] != ")" or "register" in head):
                if "enum" in head:
                    found += (member.start for member in self.split(self.inside(at)))
                elif head & _SHARE_MEMBERS:
                    members = self.statements(self.inside(at))
                    found += (name for member in members for name in self.declarators(member))
            head.add(words[at])
        return {words[at] for at in found}


@lru_cache(maxsize=2)
def tokens_of(text: str) -> Tokens:
    return Tokens(text)


def laid_out(text: str) -> str:
    """Gives each statement a line of its own, so that a count of lines means the same anywhere."""
    tokens = Tokens(text)
    openers = {at for _, at in tokens.blocks(tokens.all)}
    closers = {tokens.close[at] for at in openers}
    scopes = [tokens.all, *map(tokens.inside, openers)]
    starts = {statement.start for scope in scopes for statement in tokens.statements(scope)}
    pieces, depth = [], 0
    for at in tokens.all:
        word, before = tokens.words[at], tokens.words[at - 1]
        depth -= at in closers
        if at in starts or at in closers or is_directive(word) or is_directive(before):
            pieces.append("\n" + "    " * min(depth, 12) * (not is_directive(word)))
        elif (
            before not in ("(", "[") and word not in (")", "]", ",", ";") and word + before != "}{"
        ):
            apart = tokens.spans[at][0] > tokens.spans[at - 1][1]
            pieces.append(" " * (apart or before == "," or at in openers))
        pieces.append(word)
        depth += at in openers
    return "".join(pieces).lstrip() + "\n"
