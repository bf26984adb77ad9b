"""Reads what the command line says may pass: `--policy`, `--fail-on`, `--skip` and `--baseline`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import ValidationError

from app.history.baseline import entry_of, narrowed
from app.inputs.job import Job
from app.inputs.spec.document import JobOptions, SpecError
from app.inputs.spec.parse import parse_policy, validate_policy
from app.inputs.text import read_text
from app.model.baseline import Baseline
from app.model.report import SCHEMA_VERSION, ReportDocument
from app.policy import FailOn, Policy, PolicySource
from app.reports.terminal import warn
from bitcode.wording import clipped
from workers.errors import TroubleError


@dataclass(frozen=True, slots=True)
class GivenPolicy:
    """What the command line says of the policy: `--policy`, `--fail-on` and `--skip`."""

    file: Path | None
    policy: Policy
    """Only the keys that the user gave are set."""

    @classmethod
    def read(cls, file: Path | None, fail_on: FailOn | None, skip: Sequence[str] = ()) -> Self:
        with _naming(file):
            written = parse_policy(read_text(file)) if file else Policy()
        keys = {name: getattr(written, name) for name in written.model_fields_set}
        keys |= {"fail_on": fail_on} if fail_on else {}
        return cls(file, validate_policy(keys | {"skip": [*written.skip, *skip]}))

    def over(self, options: JobOptions, *, is_manifest: bool) -> JobOptions:
        """Lays it over the input's own policy. Waivers and patterns add up."""
        own, given = options.policy, self.policy
        merged = {
            "fail_on": (given if "fail_on" in given.model_fields_set else own).fail_on,
            "outputs": own.outputs | given.outputs,
            "waivers": [*own.waivers, *given.waivers],
            "skip": list(dict.fromkeys([*own.skip, *given.skip])),
        }
        with _naming(self.file):
            policy = validate_policy(merged)
        source = PolicySource.MANIFEST if is_manifest else PolicySource.NONE
        changes = {"policy": policy, "policy_source": PolicySource.FILE if self.file else source}
        return options.model_copy(update=changes)


@contextmanager
def _naming(file: Path | None) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        lines = (f"{file}: {line}" if file else line for line in str(error).split("\n"))
        raise SpecError("\n".join(lines)) from error


if TYPE_CHECKING:
    from app.client.connection import Connection


def is_baseline_file(written: str) -> bool:
    """Tells a report's file from a branch's name. A pipe, as from `<(curl ...)`, is a file."""
    path = Path(written)
    return path.suffix.lower() == ".json" or (path.exists() and not path.is_dir())


def with_baseline_file(job: Job, written: str) -> Job:
    """Gives the job the baseline that a JSON report holds."""
    return _with_baseline(job, read_baseline(written))


def read_baseline(written: str) -> Baseline:
    try:
        document = ReportDocument.model_validate_json(read_text(Path(written)))
    except TroubleError as error:
        hint = "" if is_baseline_file(written) else "; only `submit` takes a branch"
        raise TroubleError(f"--baseline {written}: {error}{hint}") from error
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        fault = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise TroubleError(
            f"--baseline {written} is not a report from `--report FILE.json` ({fault})"
        ) from error
    if document.schema_version != SCHEMA_VERSION:
        raise TroubleError(f"--baseline {written} is the report of a newer shaderaudit")
    source = f"the baseline {Path(written).name}".encode(errors="replace").decode()
    return Baseline(
        source=clipped(source, 500),
        builds=[entry_of(build) for build in document.builds],
        lints=[*document.lints, *(document.baseline.lints if document.baseline else ())],
    )


def with_baseline_branch(job: Job, branch: str, connection: "Connection") -> Job:
    """Gives the job, as its baseline, the latest result of each build on a branch."""
    asked = {"branch": branch, "names": [build.name for build in job.builds]}
    whole = connection.ask(
        lambda client: client.build_request("POST", "/baseline", json=asked),
        lambda response: Baseline.model_validate_json(response.read()),
    )
    if not whole.builds:
        warn(f"the branch {branch} has no finished job, so every problem counts as new")
    return _with_baseline(job, whole)


def _with_baseline(job: Job, whole: Baseline) -> Job:
    baseline = narrowed(whole, (build.name for build in job.builds), job.not_chosen)
    if whole.builds and not baseline.builds:
        warn(f"{whole.source} has none of this job's builds, so every problem counts as new")
    return replace(job, options=job.options.model_copy(update={"baseline": baseline}))
