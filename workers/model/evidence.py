"""What earlier jobs found out about one identity, and when that spares a build its runs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pydantic import BaseModel, Field

from workers.model.diagnosis import Diagnosis
from workers.model.request import AuditOptions, Build
from workers.model.results import BuildResult, Run, Verdict, Witness


class Evidence(BuildResult):
    """A result whose runs may come from many jobs. It has its `reads`, and each run its `job`."""

    diagnosis: Diagnosis | None = None
    linted_as: str | None = Field(None, description="The name in its `lint_facts`, if it has any.")

    @property
    def is_contradicted(self) -> bool:
        """Tells whether its runs disagree, though no worker may have looked into that yet."""
        outputs = {(run.side, run.digest) for run in self.runs}
        return bool(self.witness) or len(outputs) > len(dict(outputs))

    def is_enough(self, build: Build, options: AuditOptions, up_to: int) -> bool:
        """Tells whether it settles this build, with no further run and nothing to compare."""
        if not self.has_what_is_asked(build.name, options):
            return False
        fewest = min(Counter(run.side for run in self.runs).values(), default=0)
        if self.verdict is Verdict.NONDETERMINISTIC:
            return fewest >= options.runs
        # A recorded run may disagree with all of these.
        return fewest >= max(options.runs, up_to) and not (self.is_contradicted or build.recorded)

    def has_what_is_asked(self, name: str, options: AuditOptions) -> bool:
        """Evidence keeps no outputs, and keeps facts for the lints under one name at most."""
        return not options.keep_outputs and (not options.lint or self.linted_as == name)

    def as_result(self, name: str, options: AuditOptions) -> "Evidence":
        """Gives it as the result of the build of this name."""
        has_facts = options.lint and self.linted_as == name
        return self.model_copy(update={"name": name} | ({} if has_facts else {"lint_facts": []}))

    def witness_against(self, runs: Iterable[Run]) -> Witness | None:
        """Finds one of its runs that gave what none of these did, on side A."""
        seen = {run.digest for run in runs if run.side == "a"}
        for run in self.runs:
            if run.side == "a" and run.digest not in seen:
                inputs, digest, job = self.inputs or "", run.digest or "", run.job or ""
                return Witness(inputs=inputs, digest=digest, job=job, host=run.host)
        return self.witness

    def artifacts(self) -> Iterator[str]:
        """Gives the digests of the files that show its difference."""
        for number in self.comparison.runs if self.comparison else ():
            yield from (output.digest for output in self.runs[number - 1].outputs)
        if self.diagnosis and self.diagnosis.bundle:
            yield self.diagnosis.bundle


def strongest(candidates: Iterable[Evidence], options: AuditOptions) -> Evidence | None:
    """Chooses among evidence that all holds for one build. A difference outweighs any pass."""
    # A run that took longer than this job allows a step might not end in it.
    held = [c for c in candidates if all(run.seconds <= options.timeout for run in c.runs)]
    if len(held) < 2:
        return held[0] if held else None
    best = max(held, key=lambda c: (c.verdict is Verdict.NONDETERMINISTIC, len(c.runs)))
    witness = next(filter(None, (other.witness_against(best.runs) for other in held)), None)
    if witness and best.verdict is not Verdict.NONDETERMINISTIC:
        witness = witness.model_copy(update={"inputs": best.inputs})
        return best.model_copy(update={"witness": witness})
    return best


class Assignment(BaseModel):
    """A build, and how hard to look at it."""

    build: Build
    up_to: int = 0
    """Go on past `AuditOptions.runs` to this many runs in all, stopping at the first difference."""
    earlier: BuildResult | None = None
    """This job's result so far, whose runs count if its `inputs` are ours."""
    witness: Witness | None = None
    """Another job that gave another digest, which counts if its `inputs` are ours."""
    evidence: list[Evidence] = []
    """What earlier jobs found. The strongest that has our `inputs` stands in for `earlier`."""
