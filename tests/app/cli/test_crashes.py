"""A fault of our own is never taken for a verdict."""

from argparse import Namespace

import pytest

from app import cli
from app.cli.git_bisect import ABORT, with_git_statuses


def crash(*_):
    raise KeyError("oops")


def test_an_unexpected_exception_is_trouble(monkeypatch, capsys):
    for setting_up in ("_collect_less", "_outlast_readers"):
        monkeypatch.setattr(cli, setting_up, lambda: None)
    monkeypatch.setattr(cli, "run", crash)
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert "KeyError: 'oops'" in capsys.readouterr().err


def test_an_unexpected_exception_ends_a_bisection():
    assert with_git_statuses(crash)(Namespace(git_bisect=True)) == ABORT
