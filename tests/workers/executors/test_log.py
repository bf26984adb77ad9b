import pytest

from workers.executors.log import Log

WARNING = 'a.c:1:2: warning: unused [-Wunused]\n    1 | puts("error: not this");\n      | ^\n'


def kept(text, most=2000, piece=1 << 16):
    log, data = Log(most), text.encode()
    for at in range(0, len(data), piece):
        log.add(data[at : at + piece])
    return log.text()


@pytest.mark.parametrize("piece", [1, 7, 1 << 16])
def test_colour_codes_and_links_go_even_if_they_arrive_in_pieces(piece):
    link = "\x1b]8;;https://example.org\x07-Wall\x1b]8;;\x07"
    coloured = f"\x1b[1ma.c:1:1: \x1b[0;1;31merror: \x1b[0m\x1b[Kno [{link}]\nend"
    assert kept(coloured, piece=piece) == "a.c:1:1: error: no [-Wall]\nend"


@pytest.mark.parametrize("piece", [50, 1 << 16])
@pytest.mark.parametrize(
    "error",
    ["a.c:9:1: error: lost", "error[E0425]: lost", "a.hlsl(3): error X3004: lost", "ERROR: lost"],
)
def test_an_error_between_hundreds_of_warnings_is_kept(error, piece):
    text = kept(f"first\n{WARNING * 300}{error}\n  its line\n{WARNING * 300}last", piece=piece)
    assert text.startswith("first\n")
    assert f"but for these errors]\n{error}\n  its line\n" in text
    assert text.endswith("\nlast")
    assert len(text) < 2100


def test_an_error_is_kept_wherever_the_cuts_fall():
    for before in range(40):
        assert "a.c:9:1: error: lost\n" in kept(
            f"{WARNING * before}a.c:9:1: error: lost\n{WARNING * (40 - before)}"
        )


def test_a_log_within_the_limit_is_whole():
    assert kept(WARNING * 24) == WARNING * 24
