import json
import shutil

import pytest

from tests.support.projects import write
from tests.support.tools import shaderaudit, tool

pytestmark = pytest.mark.slow

MAKEFILE = """all: both.txt
one.txt: one.in
\t$(TOOL) $(FLAG) one.in > $@
two.txt: gen.sh
\tsh gen.sh > $@
both.txt: one.txt two.txt
\tcat $^ > $@
"""
FILES = {"Makefile": MAKEFILE, "one.in": "b\na\n", "gen.sh": "echo two"}


@pytest.fixture
def apart(tmp_path):
    """Records a build in two folders, deletes both, and compares the recordings."""

    def apart(both=None, second=None, words=(), form="json"):
        for side, changes, more in (("a", None, ()), ("b", second, words)):
            folder = write(tmp_path / side, FILES | (both or {}) | (changes or {}))
            make = [tool("make"), "TOOL=sort", *more]
            assert shaderaudit("record", "-o", f"../{side}.json", "--", *make, cwd=folder).stderr
            shutil.rmtree(folder)
        done = shaderaudit("diff", "--format", form, "a.json", "b.json", cwd=tmp_path)
        return done.returncode, json.loads(done.stdout) if form == "json" else done.stdout

    return apart


def causes(found):
    return {command["name"]: command["reasons"] for command in found["first"]}


def test_two_checkouts_of_one_build_are_the_same(apart):
    status, found = apart()
    assert (status, found["identical"], found["compared"]) == (0, True, 3)


def test_only_the_first_command_with_another_input_is_named(apart):
    status, found = apart(second={"one.in": "c\n"})
    assert (status, causes(found)) == (1, {"one.txt": {"input": ["one.in"]}})
    assert (found["first"][0]["affects"], found["followers"]) == (["both.txt"], 1)


def test_other_words_are_quoted(apart):
    status, text = apart(words=["FLAG=-r"], form="text")
    assert status == 1
    assert "other words: only A has" in text
    assert text.endswith("1 command went apart first, and 1 more followed.\n")


def test_another_tool_is_named_though_its_output_is_the_same(apart):
    found = apart(both={"one.in": "a\n"}, words=["TOOL=cat"])[1]
    assert tool("cat") in causes(found)["one.txt"]["tool"]
    assert found["first"][0]["outputs"] == []


def test_another_output_from_the_same_of_all_three_is_a_fault(apart):
    found = apart(both={"gen.sh": "date +%N"})[1]
    assert causes(found) == {"two.txt": {"output": ["two.txt"]}}
