"""Reads `--policy`, and notes where a job's policy lives so that reports can suggest waivers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from app.inputs.spec.document import JobOptions, SpecError
from app.inputs.spec.parse import parse_policy, validate_policy
from app.inputs.text import read_text
from app.policy import FailOn, Policy, PolicySource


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
