"""How runs that end in different ways count, against a sandbox whose endings are scripted."""

from contextlib import nullcontext

import pytest

from tests.support.audits import audit_one, make_context, script
from workers.audit import runner
from workers.executors.executor import Ending, WrittenFile
from workers.model.results import Verdict

GCC = "gcc: fatal error: Killed signal terminated program cc1\n"
CLANG = "clang: error: unable to execute command: Terminated\n"


class Scripted:
    """Ends its runs in the given ways, and then always well."""

    def __init__(self, endings):
        self.endings = list(endings)

    def run(self, request, seconds, spool):
        if self.endings and (ending := self.endings.pop(0)).code:
            return ending, []
        spool.begin()
        return Ending(reads=[]), [WrittenFile(0, 0, "out", spool.finish())]


@pytest.fixture
def audited(tmp_path, monkeypatch):
    def audit(*endings):
        context, sandbox = make_context(tmp_path), Scripted(endings)
        monkeypatch.setattr(context.executor, "open", lambda *_: nullcontext(sandbox))
        monkeypatch.setattr(runner, "wait_until", lambda _: None)
        return audit_one(context, script("true"))

    return audit


@pytest.mark.parametrize(
    "killed",
    [
        *(Ending(code=code) for code in (-9, -15, -2, -1, 137, 143, 0xC000_013A)),
        *(Ending(code=1, log=log) for log in (GCC, CLANG)),
    ],
)
def test_a_run_that_is_killed_from_outside_is_tried_again(audited, killed):
    result = audited(Ending(), killed)
    assert result.verdict is Verdict.REPRODUCIBLE
    assert [run.status for run in result.runs] == ["ok", "ok"]


def test_a_build_that_is_always_killed_has_no_result(audited):
    result = audited(*[Ending(code=-9)] * 9)
    assert (result.verdict, "SIGKILL" in result.message) == (Verdict.ERROR, True)


@pytest.mark.parametrize("code", [-11, -6, 139, 1, 0xC000_0005])
def test_a_compiler_that_crashes_by_itself_in_some_runs_still_fails(audited, code):
    assert audited(Ending(), Ending(code=code)).verdict is Verdict.NONDETERMINISTIC
