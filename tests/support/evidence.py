"""Runs jobs in this process as `check --evidence` does, on trees that are given as dictionaries."""

import io
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

from sqlalchemy import select

from app.client.evidence_folder import FILE_NAME, EvidenceFolder
from app.client.local import LocalJob
from app.client.outputs import ReportSpool
from app.client.progress import Progress
from app.inputs.spec.document import JobOptions
from app.service.store.tables import EvidenceRow, JobRow
from tests.support.audits import make_context
from workers.sources.index import SourceIndex


class EvidenceJobs:
    def __init__(self, folder, **context):
        self._folder, self._numbers, self.context = folder, count(), context
        self.executor = None
        self.file = folder / "evidence" / FILE_NAME

    def run(self, files, builds, reuse=True, folders=(), **options):
        """Gives the summary and the builds' reports. `artifacts` is then this job's."""
        context = make_context(self._folder / str(next(self._numbers)), files, **self.context)
        for name in folders:
            (context.sources / name).mkdir(parents=True, exist_ok=True)
        index = SourceIndex.of_folder(context.sources)
        context = replace(
            context, tree=index.digest, index=index, executor=self.executor or context.executor
        )
        self.artifacts = context.artifacts
        self.artifacts.mkdir()
        options = JobOptions(**{"diagnosis_seconds": 0, "suspect_runs": 0, **options}, reuse=reuse)
        job, spool = SimpleNamespace(options=options, builds=builds), ReportSpool(io.BytesIO())
        with EvidenceFolder(self.file.parent, self.artifacts) as store:
            report = LocalJob(job, context, spool, Progress(), store).run()
        return report.summary, list(report.builds())


def forge_outputs(stack, job, **run):
    """Makes the service remember another output than the one that this job's builds gave."""
    with stack.database.writing() as session:
        project = session.get_one(JobRow, job).project_id
        for row in session.scalars(select(EvidenceRow).filter_by(project_id=project)):
            runs = [r.model_copy(update={"digest": "0" * 64, **run}) for r in row.document.runs]
            row.document = row.document.model_copy(update={"runs": runs})
