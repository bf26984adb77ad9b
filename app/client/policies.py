"""Reads `--policy`, and notes where a job's policy lives so that reports can suggest waivers."""

from dataclasses import replace
from pathlib import Path

from app.inputs.job import Job
from app.inputs.spec.document import SpecError
from app.inputs.spec.parse import parse_policy, validate_policy
from app.inputs.text import read_text
from app.policy import FailOn, PolicySource


def with_policy(job: Job, file: Path | None, fail_on: FailOn | None, *, is_manifest: bool) -> Job:
    """Lays a policy file over the input's own policy, and `--fail-on` over both. Waivers add up."""
    policy = own = job.options.policy
    source = PolicySource.MANIFEST if is_manifest else PolicySource.NONE
    if file:
        try:
            given = parse_policy(read_text(file))
            inherited = given if "fail_on" in given.model_fields_set else own
            merged = {
                "fail_on": fail_on or inherited.fail_on,
                "outputs": own.outputs | given.outputs,
                "waivers": [*own.waivers, *given.waivers],
            }
            policy, source = validate_policy(merged), PolicySource.FILE
        except SpecError as error:
            lines = (f"{file}: {line}" for line in str(error).split("\n"))
            raise SpecError("\n".join(lines)) from error
    changes = {"policy": policy, "policy_source": source}
    return replace(job, options=job.options.model_copy(update=changes))
