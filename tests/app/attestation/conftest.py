import hashlib
from datetime import UTC, datetime

import pytest

from app.model.report import BuildReport, JobState, Report, Summary
from workers.model.results import Output, Run, RunStatus, Verdict
from workers.model.roles import Role


@pytest.fixture
def report_of():
    """Makes the report of a finished job, with a reproducible build for each {path: content}."""

    def make(files, summary=None, **changes):
        builds = []
        for number, (path, content) in enumerate(files.items(), 1):
            digest = hashlib.sha256(content).hexdigest()
            output = Output(role=Role.OBJECT, path=path, digest=digest, size=1, label="object")
            where = {"sandbox": "bubblewrap", "host": "ci", "toolchain_digest": "0" * 64}
            run = Run(status=RunStatus.OK, digest="1" * 64, outputs=[output], **where)
            fields = {"verdict": Verdict.REPRODUCIBLE, "passed": True, **changes}
            builds.append(BuildReport(name=path, number=number, runs=[run, run], **fields))
        fields = {"state": JobState.DONE, "project": "game", **(summary or {})}
        made = Summary(created_at=datetime.now(UTC), total=len(builds), **fields)
        return Report(made, lambda: iter(builds))

    return make
