"""Splits a command line into words, as a POSIX shell or Windows would."""

import re

from workers.compilers.errors import CommandError

# A lone backslash before a name separates folders: no POSIX shell would have needed it.
_WINDOWS = re.compile(r"(?<!\\)\\[\w.]|^\S*\.exe\b", re.IGNORECASE)
_PLAIN = re.compile(r"""[^\s"'\\]+""")
_BACKSLASHES = re.compile(r"\\+")
_BLANKS = re.compile(r"\s+")
_SHORT_OPTION = re.compile(r"[-/][A-Za-z]{1,9}")


def split(line: str) -> list[str]:
    """The words of a POSIX or Windows command line. Nothing is expanded."""
    line = line.removeprefix("\ufeff")
    if not re.search(r"""["'\\]""", line):
        return line.split()
    # In `-Fd "pdb files\"`, the backslash that would escape the last quote ends a folder.
    for escapes_quotes in (True, False):
        if (words := _Splitter(line, escapes_quotes).words()) is not None:
            return words
    raise CommandError(f"a quotation mark is never closed in: {line.strip()[:200]}")


class _Splitter:
    def __init__(self, line: str, escapes_quotes: bool) -> None:
        self.line = line
        self.escapes_quotes = escapes_quotes
        self.posix = not _WINDOWS.search(line)
        self.at = 0
        self.quoted = False
        self.done: list[str] = []
        self.pieces: list[str] = []

    def words(self) -> list[str] | None:
        """None if the line ends inside quotes."""
        while self.at < len(self.line):
            if found := _PLAIN.match(self.line, self.at):
                self._take(found[0], len(found[0]))
            elif found := _BACKSLASHES.match(self.line, self.at):
                self._backslashes(len(found[0]))
            elif found := _BLANKS.match(self.line, self.at):
                self._blanks(found[0])
            elif self.line[self.at] == '"':
                self.quoted = not self.quoted
                self._take("", 1)
            elif self.quoted or self._is_apostrophe():
                self._take("'", 1)
            elif (end := self.line.find("'", self.at + 1)) >= 0:
                self._take(self.line[self.at + 1 : end], end + 1 - self.at)
            else:
                return None
        if self.quoted:
            return None
        self._blanks("")
        return self.done

    def _take(self, text: str, size: int) -> None:
        self.pieces.append(text)
        self.at += size

    def _blanks(self, blanks: str) -> None:
        if self.quoted:
            self.pieces.append(blanks)
        elif self.pieces:
            self.done.append("".join(self.pieces))
            self.pieces = []
        self.at += len(blanks)

    def _is_apostrophe(self) -> bool:
        """As in `O'Brien`, but not in `-I'my folder'`."""
        before, after = self.line[self.at - 1 : self.at], self.line[self.at + 1 : self.at + 2]
        follows_option = len(self.pieces) == 1 and _SHORT_OPTION.fullmatch(self.pieces[0])
        return before.isalnum() and after.isalnum() and not follows_option

    def _backslashes(self, count: int) -> None:
        after = self.line[self.at + count : self.at + count + 2]
        if after.startswith('"') and self.escapes_quotes:
            escapes = True
        elif self.quoted:
            escapes = self.posix and (count % 2 == 0 or after.startswith(("$", "`")))
        else:
            escapes = self.posix and (count % 2 == 0 or not self._ends_folder(after))
        if escapes:
            self._take("\\" * (count // 2) + after[: count % 2], count + count % 2)
        else:
            self._take("\\" * count, count)

    def _ends_folder(self, after: str) -> bool:
        """Tells `-Fd pdb\\ x.hlsl` and `-I inc\\ -Zi` from `my\\ shader.hlsl`."""
        if after.strip() == "" or after in (" -", " /"):
            return True
        option = self.pieces[0] if self.pieces else ""
        previous = self.done[-1] if self.done else ""
        return after[0] == " " and (option[1:3] == "Fd" or previous[1:] == "Fd")
