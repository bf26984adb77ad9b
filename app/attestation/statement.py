"""What an attestation says: one in-toto statement for each build that was proved reproducible.

Any other build gets no statement at all. Most tools check only the signature and the subjects,
and would take a statement of failure for a pass.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from app.attestation.signatures import PrivateKey, seal
from app.model.outputs import proved_outputs
from app.model.report import BuildReport, Report, Summary
from app.reports import note_text
from workers.model.results import RunStatus, ToolchainId

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:shaderaudit:reproducible-build:v1"
MEDIA_TYPE = "application/jsonl"


class _Fields(BaseModel):
    """Signed statements outlive releases, so fields are only added, each with a default."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class FileDigest(_Fields):
    sha256: str


class Resource(_Fields):
    """A file, named by its path from the source root."""

    name: str
    digest: FileDigest


class AttestedSources(_Fields):
    tree_digest: str | None
    """Covers the names and contents of all the files that the job's builds could see."""
    files: list[Resource]
    """Those that the commands name."""


class RunGroup(_Fields):
    """Runs that were made alike. All of them gave the subjects."""

    count: int
    host: str
    sandbox: str
    conditions: list[str]
    earlier_job: str | None
    """The job that made them, if it is not this one."""
    recorded: bool = False
    """The user's own build made this run. The signer did not see it, and was told its digests."""


class AttestedJob(_Fields):
    id: str | None
    project: str | None
    url: str | None
    branch: str | None
    commit: str | None
    finished_at: datetime | None
    passed: bool | None
    builds: int
    failing: int
    skipped: int
    left_out: int
    ruled_out: int = 0
    unrepeatable: int = 0
    whole_build: bool = False
    """The job is a `rebuild`, so its statements are about all the final files."""


class Predicate(_Fields):
    build: str
    verdict: Literal["reproducible", "same"]
    matches_shipped: bool
    commands: list[list[str]]
    directory: str
    root: str | None
    env: dict[str, str]
    sources: AttestedSources
    toolchains: list[ToolchainId]
    platform: str
    run_count: int
    runs: list[RunGroup]
    reused: bool
    """Some or all of the runs were made by earlier jobs, from the same inputs."""
    notes: list[str]
    job: AttestedJob
    auditor: str
    number: int | None = None
    """Its place among the job's statements, from 1. With `is_last`, it shows if one is missing."""
    is_last: bool = False


class Statement(_Fields):
    type: str = Field(validation_alias="_type", serialization_alias="_type")
    subject: list[Resource]
    predicate_type: str
    predicate: Predicate


def attest(report: Report, key: PrivateKey) -> Iterator[str]:
    """Gives the lines of a job's attestation, each a signed envelope."""
    statements = _statements(report)
    statement, number = next(statements, None), 1
    while statement:
        following = next(statements, None)
        statement.predicate.number, statement.predicate.is_last = number, following is None
        yield seal(statement.model_dump_json(by_alias=True).encode(), key)
        statement, number = following, number + 1


def _statements(report: Report) -> Iterator[Statement]:
    auditor = f"shaderaudit {version('shaderaudit')}"
    for build in report.builds():
        if outputs := proved_outputs(report.summary, build):
            yield Statement(
                type=STATEMENT_TYPE,
                subject=[_resource(output.path, output.digest) for output in outputs],
                predicate_type=PREDICATE_TYPE,
                predicate=_predicate(report.summary, build, auditor),
            )


def _resource(path: str, digest: str) -> Resource:
    return Resource(name=path, digest=FileDigest(sha256=digest))


def _predicate(summary: Summary, build: BuildReport, auditor: str) -> Predicate:
    runs = Counter(
        (run.host, run.sandbox, tuple(run.conditions), run.job, run.recorded)
        for run in build.runs
        if run.side == "a" and run.status is RunStatus.OK
    )
    programs = {command[0] for command in build.commands}
    return Predicate(
        build=build.name,
        verdict="same" if build.shipped else "reproducible",
        matches_shipped=build.shipped is not None,
        commands=build.commands,
        directory=build.directory,
        root=build.root,
        env=build.env,
        sources=AttestedSources(
            tree_digest=summary.sources_digest,
            files=[_resource(path, digest) for path, digest in build.source_files.items()],
        ),
        toolchains=[t for t in build.toolchains if t.name in programs or not build.commands_b],
        platform=build.platform,
        run_count=runs.total(),
        runs=[
            RunGroup(
                count=count,
                host=host,
                sandbox=sandbox,
                conditions=[*conditions],
                earlier_job=job,
                recorded=recorded,
            )
            for (host, sandbox, conditions, job, recorded), count in runs.items()
        ],
        reused=build.reused,
        notes=note_text.of_build(build),
        job=AttestedJob(
            id=summary.id,
            project=summary.project,
            url=summary.url,
            branch=summary.branch,
            commit=summary.commit,
            finished_at=summary.finished_at,
            passed=summary.passed,
            builds=summary.total,
            failing=summary.failing,
            skipped=summary.skipped_count,
            left_out=summary.left_out,
            ruled_out=summary.ruled_out,
            unrepeatable=summary.unrepeatable_count,
            whole_build=summary.coverage is not None,
        ),
        auditor=auditor,
    )
