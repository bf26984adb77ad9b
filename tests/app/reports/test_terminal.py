import io

import pytest

from app.reports.terminal import Line, Style, print_lines


class Console(io.TextIOWrapper):
    def isatty(self):
        return True


def printed(line, stream_type=io.TextIOWrapper, encoding="utf-8"):
    stream = stream_type(io.BytesIO(), encoding)
    print_lines([line], stream)
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(
    ("stream_type", "no_color", "expected"),
    [
        (Console, "", "\x1b[31mbad\x1b[0m\n"),
        (Console, "1", "bad\n"),
        (io.TextIOWrapper, "", "bad\n"),
    ],
)
def test_colour_is_for_terminals_that_want_it(monkeypatch, stream_type, no_color, expected):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert printed(Line(("bad", Style.RED)), stream_type) == expected


def test_users_text_cannot_act_on_the_terminal():
    assert printed(Line("a\x1b[2J\nb\u202e\udcff", indent=1)) == " a\\x1b[2J\\nb\\u202e\\udcff\n"


def test_a_windows_code_page_gets_plain_marks_and_escapes():
    assert printed(Line("✗ é → 光"), encoding="cp1252") == "x é -> \\u5149\n"
