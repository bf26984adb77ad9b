"""Finds builds that agree within a job but disagree with an earlier job, and marks flaky ones.

It keeps only digests and names. `app.service.evidence` keeps the whole runs that jobs can reuse.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from app.model.report import BuildReport
from app.service.store.tables import FlakyBuild, JobRow, WitnessRow, now
from workers.model.results import Verdict, Witness

FLAKY_FOR = timedelta(days=30)
"""How long a build gets more runs from the start after it was last nondeterministic."""
_ENOUGH_DIGESTS = 2
"""Whatever a later job gives, it disagrees with one of two."""


def flaky_names(session: Session, project_id: int) -> set[str]:
    """Names the builds that have lately been nondeterministic."""
    recent = select(FlakyBuild.name).where(FlakyBuild.seen_at > now() - FLAKY_FOR)
    return set(session.scalars(recent.filter_by(project_id=project_id)))


def remember(session: Session, job: JobRow, builds: Sequence[BuildReport]) -> dict[int, Witness]:
    """Stores the builds' digests. Gives, by number, the earlier jobs that contradict a pass."""
    judged = (Verdict.REPRODUCIBLE, Verdict.NONDETERMINISTIC)
    by_inputs = [(b.inputs, b) for b in builds if b.inputs and b.verdict in judged]
    seen: defaultdict[str, list[Witness]] = defaultdict(list)
    # The first release knew a build by its whole tree, and its rows hold while that is unchanged.
    asked = {b.reads.former_inputs: i for i, b in by_inputs if b.reads and b.reads.former_inputs}
    asked |= {inputs: inputs for inputs, _ in by_inputs}
    for row in session.scalars(
        select(WitnessRow).where(
            WitnessRow.project_id == job.project_id,
            WitnessRow.inputs.in_(asked),
        )
    ):
        inputs = asked[row.inputs]
        seen[inputs].append(
            Witness(inputs=inputs, digest=row.digest, job=row.job_id, host=row.host)
        )

    contradicting, new_rows = {}, []
    for inputs, build in by_inputs:
        hosts = {run.digest: run.host for run in build.runs if run.digest}
        if build.verdict is Verdict.NONDETERMINISTIC:
            _note_flaky(session, job, build)
        elif witness := next((s for s in seen[inputs] if s.digest not in hosts), None):
            contradicting[build.number] = witness
        for digest, host in hosts.items():
            witnesses = seen[inputs]
            if len(witnesses) < _ENOUGH_DIGESTS and all(w.digest != digest for w in witnesses):
                witnesses.append(Witness(inputs=inputs, digest=digest, job=job.id, host=host))
                new_rows.append({"inputs": inputs, "digest": digest, "host": host})
    if new_rows:
        owner = insert(WitnessRow).values(project_id=job.project_id, job_id=job.id)
        session.connection().execute(owner, new_rows)
    return contradicting


def _note_flaky(session: Session, job: JobRow, build: BuildReport) -> None:
    flaky = session.get(FlakyBuild, (job.project_id, build.name)) or FlakyBuild(
        project_id=job.project_id, name=build.name, times=0
    )
    flaky.times += 1
    flaky.job_id, flaky.number, flaky.seen_at = job.id, build.number, now()
    session.add(flaky)
