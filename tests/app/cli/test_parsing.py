import subprocess
import sys

import pytest

from app.cli.commands import COMMANDS, make_parser
from tests.support.tools import shaderaudit


def parsed(line):
    return make_parser().parse_args(line.split())


def test_a_value_may_look_like_an_option_and_a_command_is_kept_whole():
    given = parsed("check --flags -Zi --against-flags --runs -DA=1 -D B -j2 -- clang -h -- a.c")
    assert (given.flags, given.against_flags, given.runs) == (["-Zi"], ["--runs"], None)
    assert (given.define, given.jobs) == (["A=1", "B"], 2)
    assert (given.command, given.inputs) == (["clang", "-h", "--", "a.c"], [])


def test_files_may_stand_among_options_and_start_with_a_dash():
    assert [*map(str, parsed("inspect a --records b -- -c").files)] == ["a", "b", "-c"]
    assert [*map(str, parsed("check - --lint").inputs)] == ["-"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("check --runs 1", "'1' is not a whole number from 2 to 64"),
        ("check --run 3", "unexpected --run; did you mean --runs?"),
        ("check --fail-on some", "choose from"),
        ("check --", "A command must follow"),
        ("check dxc -T ps_6_0", "Put `--` before the command"),
        ("diff a b c", "unexpected c"),
        ("token", "COMMAND"),
    ],
)
def test_a_wrong_command_line_is_trouble_with_its_cause(line, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(line)
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("command", COMMANDS)
def test_help_names_values_in_plain_words(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parsed(f"{command} --help")
    shown = capsys.readouterr().out
    assert shown.startswith(f"usage: shaderaudit {command}")
    assert "<" not in shown


def test_diff_loads_no_other_command_and_no_large_library():
    script = """if True:
        import sys
        from app.cli import run
        sys.modules["pydantic"] = sys.modules["click"] = sys.modules["rich"] = None
        assert run(["diff", sys.executable, sys.executable]) == 0
    """
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_bash_completes_commands_options_choices_and_files(tmp_path):
    (tmp_path / "sky.dxil").touch()
    script = shaderaudit("completion", "bash").stdout
    expected = {"che": "check", "token re": "revoke", "check --dry": "--dry-run"}
    expected |= {"submit --format sa": "sarif", "diff sk": "sky.dxil"}
    for typed in expected:
        script += f"""
            COMP_WORDS=(shaderaudit {typed}) COMP_CWORD={len(typed.split())}
            $(complete -p shaderaudit | grep -oP '(?<=-F )\\S+'); echo "${{COMPREPLY[*]}}"
        """
    done = subprocess.run(["bash"], input=script, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == list(expected.values()), done.stderr
