import pytest

from tests.support.audits import executor_of
from workers.executors.bubblewrap import Bubblewrap
from workers.executors.choose import choose_executor
from workers.executors.executor import SandboxError


@pytest.fixture
def _forbidden(tmp_path, monkeypatch):
    """A machine whose only sandbox is a bubblewrap that may not make namespaces."""
    executor_of(Bubblewrap)
    program = tmp_path / "bwrap"
    program.write_text(
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_bubblewrap_is_the_default():
    executor_of(Bubblewrap)
    sandbox = choose_executor(required=True)
    assert (sandbox.name, sandbox.warning) == ("bubblewrap", None)


@pytest.mark.usefixtures("_forbidden")
def test_a_worker_refuses_to_go_without_and_says_what_to_do():
    with pytest.raises(SandboxError, match=r"(?s)No permissions.*SHADERAUDIT_SANDBOX=none"):
        choose_executor(required=True)


@pytest.mark.usefixtures("_forbidden")
def test_check_goes_on_without_and_says_why(monkeypatch):
    sandbox = choose_executor(required=False)
    assert sandbox.name == "none"
    assert "No permissions" in sandbox.warning
    monkeypatch.setenv("SHADERAUDIT_SANDBOX", "bubblewrap")
    with pytest.raises(SandboxError):
        choose_executor(required=False)


def test_none_can_be_asked_for(monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_SANDBOX", "none")
    assert "without a sandbox" in choose_executor(required=True).warning


def test_a_misspelt_choice_lists_the_right_ones(monkeypatch):
    monkeypatch.setenv("SHADERAUDIT_SANDBOX", "bwrap")
    with pytest.raises(SandboxError, match="bubblewrap"):
        choose_executor(required=False)
