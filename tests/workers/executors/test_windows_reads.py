from pathlib import PureWindowsPath

import pytest

from workers.executors.windows.reads import folders_searched, reads_of
from workers.model.reads import is_of_the_machine

ROOT = PureWindowsPath(r"C:\Temp\run\src")


def test_a_read_is_of_the_sources_in_any_spelling_or_else_of_the_machine():
    assert reads_of([r"c:\temp\RUN\src\fx\..\Inc/a.h"], ROOT) == ["open:Inc/a.h"]
    outside = reads_of([r"D:\sdk\a.h", r"\\server\share\a.h", r"C:\Temp\run\src2\a.h"], ROOT)
    assert [*map(is_of_the_machine, outside)] == [True] * 3


@pytest.mark.parametrize("name", ["LIGHTI~1.H", "a.h:stream", "inc./a.h"])
def test_a_source_under_an_alias_leaves_the_reads_unknown(name):
    assert reads_of([f"{ROOT}\\{name}"], ROOT) is None


def test_a_list_of_dependencies_is_completed_by_every_folder_that_could_hide_one():
    found = folders_searched([r"C:\p\a.c", r"C:\p\late\sub\b.h"], [r"C:\p\early", r"C:\p\late"])
    assert {r"C:\p\early\sub", r"C:\p\sub", r"C:\p\early", r"C:\p\late\sub"} <= found
