"""What an audit found out about a build."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, computed_field, model_validator
from pydantic.json_schema import SkipJsonSchema

from bitcode.comparison import Comparison, Impact
from bitcode.inspection import LintFacts
from workers.model.faults import KnownFault
from workers.model.notes import Note, NotReused
from workers.model.reads import Reads
from workers.model.request import RecordedRun
from workers.model.roles import Role
from workers.model.shipped import ShippedResult

WINDOWS_SANDBOX = "windows"
"""What a run on Windows gives as its sandbox, though it has only a job object."""
RECORDED_SANDBOX = "recorded"
"""What a run of the user's own build gives as its sandbox."""


class Verdict(StrEnum):
    REPRODUCIBLE = "reproducible"
    NONDETERMINISTIC = "nondeterministic"
    SAME = "same"
    DIFFERENT = "different"
    FAILED = "failed"
    ERROR = "error"

    @property
    def is_clean(self) -> bool:
        """Tells whether the outputs were compared, and no difference was found."""
        return self in (Verdict.REPRODUCIBLE, Verdict.SAME)

    @property
    def is_trouble(self) -> bool:
        """Tells whether there were no outputs to compare."""
        return self in (Verdict.FAILED, Verdict.ERROR)


class RunStatus(StrEnum):
    OK = "ok"
    FAILED = "failed"
    """The compiler refused, crashed or left out a declared output."""
    STOPPED = "stopped"
    """A limit ended it, which is no evidence about the build."""


class ToolchainId(BaseModel, frozen=True):
    """A toolchain is its `digest`; `version` is only what it says of itself."""

    name: str
    version: str
    digest: str


class Output(BaseModel):
    role: Role
    path: str
    digest: str
    size: int
    step: int = 1
    label: str
    """How findings and parts name it: its role, or for `other` its path; `2:object` in step 2."""
    final: bool = Field(True, description="False for a file that only feeds other commands.")


def digest_of_outputs(outputs: Sequence[Output]) -> str:
    named = [(output.label, output.path, output.digest) for output in outputs]
    return hashlib.sha256(json.dumps(named).encode()).hexdigest()


class Run(BaseModel):
    status: RunStatus
    digest: str | None = Field(None, description="Covers all its outputs; it is no file's SHA-256.")
    outputs: list[Output] = []
    side: Literal["a", "b"] = "a"
    log: str = ""
    seconds: float = 0
    sandbox: str
    host: str
    toolchain_digest: str
    conditions: list[str] = Field([], description="How it was made to differ from the first run.")
    job: str | None = Field(None, description="The earlier job that made it, if it is reused.")
    worker: str | None = Field(None, description="The service's worker that made a reused run.")
    recorded: bool = Field(False, description="The user's own build made it, and no sandbox.")

    @classmethod
    def of_recording(cls, recorded: RecordedRun, outputs: Sequence[Output]) -> Self:
        return cls(
            status=RunStatus.OK,
            digest=digest_of_outputs(outputs),
            outputs=list(outputs),
            sandbox=RECORDED_SANDBOX,
            host=recorded.host,
            toolchain_digest=recorded.toolchain or "",
            recorded=True,
        )

    def with_final_marked(self, recorded: RecordedRun | None) -> Self:
        """Marks those of its outputs that, in the recorded build, only fed other commands."""
        if not recorded:
            return self
        feeding = recorded.writes.keys() - recorded.final
        outputs = [o.model_copy(update={"final": o.path not in feeding}) for o in self.outputs]
        return self.model_copy(update={"outputs": outputs})

    def final_outputs(self) -> list[Output]:
        """Gives the files that it left, without any that a later step wrote again."""
        return list({output.path: output for output in self.outputs}.values())


@dataclass(frozen=True, slots=True)
class RunComparison(Comparison):
    """A comparison of two runs, numbered from 1, or of one run with the shipped files.

    The files of both sides are stored by digest.
    """

    runs: tuple[int, ...] = ()


class Counterpart(StrEnum):
    """What a build's output differs from. The value begins the id of such a problem."""

    ITSELF = "n"
    SIDE_B = "d"
    SHIPPED = "s"


class Difference(BaseModel):
    """One way in which a build's output differs. Each needs a waiver of its own."""

    problem: str = Field(description="The id that builds with this kind of difference share.")
    comparison: RunComparison | None = Field(None, description="Null if only its id was kept.")
    known: list[KnownFault] = []

    @property
    def counterpart(self) -> Counterpart:
        return Counterpart(self.problem[:1] or Counterpart.ITSELF)

    @property
    def impact(self) -> Impact:
        return self.comparison.impact if self.comparison else Impact(self.problem.split("-")[1])


class _DifferenceViews(BaseModel):
    """A list of differences as JSON shows it."""

    problem: str | None = None
    comparison: RunComparison | None = None
    known: list[KnownFault] = []
    other_problems: list[str] = []
    other_differences: list[Difference] = []

    def differences(self) -> list[Difference]:
        if not (self.problem or self.comparison):
            return []
        first = Difference(problem=self.problem or "", comparison=self.comparison, known=self.known)
        kept = {difference.problem: difference for difference in self.other_differences}
        return [
            first,
            *(kept.get(name) or Difference(problem=name) for name in self.other_problems),
        ]


_VIEWS = frozenset(_DifferenceViews.model_fields)


class Variant(BaseModel):
    """One of the outputs that a build gave, and how often."""

    digest: str
    count: int


class Witness(BaseModel):
    """The digest that an earlier job gave for some inputs."""

    inputs: str
    digest: str
    job: str
    host: str


class BuildResult(BaseModel):
    name: str
    verdict: Verdict
    message: str = Field("", description="Why it is `failed` or `error`, and what to do.")
    missing: list[str] = Field(
        [], description="The reads by which it looked for files that exist and were not given."
    )
    commands: list[list[str]] = Field([], description="Each step as it really ran.")
    commands_b: list[list[str]] = Field([], description="The same for side B of `against`.")
    directory: str = "."
    env: dict[str, str] = Field({}, description="The variables that its steps were given.")
    root: str | None = Field(None, description="Where it saw the root, which commands call /src.")
    source_files: dict[str, str] = Field({}, description="The SHA-256 of each file that it names.")
    toolchains: list[ToolchainId] = []
    platform: str = ""
    inputs: str | None = Field(
        None,
        description="Its identity: a digest of its commands, toolchains, conditions and reads.",
    )
    setup: str | None = Field(None, description="A digest of the machine's share in `inputs`.")
    reads: Reads | None = None
    debug_info: bool = Field(False, description="Whether any compared output held debug info.")
    runs: list[Run] = []
    variants: list[Variant] = []
    differences: SkipJsonSchema[list[Difference]] = Field([], exclude=True)
    """Every way in which its output differs. The first has the verdict, and JSON has the views."""
    shipped: ShippedResult | None = None
    recorded_writes: list[str] = Field(
        [], description="With `against_shipped`, the files that its recorded run left."
    )
    affects: list[str] = Field([], description="The other files that differ because of this build.")
    chain: list[str] = Field([], description="One way from the fault to a final file.")
    witness: Witness | None = None
    notes: list[str] = Field([], description="Such as a variation that could not be applied.")
    note_facts: list[Note] = Field([], description="The same notes, as data.")
    not_reused: NotReused | None = Field(None, description="Why earlier runs did not spare it.")
    not_compared: list[str] = Field([], description="Files that it wrote; `notes` say why.")
    lint_facts: list[LintFacts] = []

    @computed_field(description="The id of the difference that has the verdict.")  # type: ignore[prop-decorator]
    @property
    def problem(self) -> str | None:
        return (self.differences[0].problem or None) if self.differences else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def comparison(self) -> RunComparison | None:
        return self.differences[0].comparison if self.differences else None

    @computed_field(json_schema_extra={"default": []})  # type: ignore[prop-decorator]
    @property
    def known(self) -> list[KnownFault]:
        return self.differences[0].known if self.differences else []

    @known.setter
    def known(self, faults: list[KnownFault]) -> None:
        self.differences = self.model_copy(update={"known": faults}).differences

    @computed_field(  # type: ignore[prop-decorator]
        description="The ids of its further differences. Each needs its own waiver.",
        json_schema_extra={"default": []},
    )
    @property
    def other_problems(self) -> list[str]:
        return [difference.problem for difference in self.differences[1:]]

    @computed_field(description="Those of `other_problems` whose findings were kept.")  # type: ignore[prop-decorator]
    @property
    def other_differences(self) -> list[Difference]:
        return [difference for difference in self.differences[1:] if difference.comparison]

    @model_validator(mode="before")
    @classmethod
    def _read_views(cls, given: Any) -> Any:
        """JSON holds the views of `differences`, from which the list is made again."""
        if not isinstance(given, dict) or _VIEWS.isdisjoint(given):
            return given
        fields = {name: value for name, value in given.items() if name not in _VIEWS}
        return fields | {"differences": _DifferenceViews.model_validate(given).differences()}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic would take a new value for a view without a word, and ignore it."""
        if update and not _VIEWS.isdisjoint(update):
            update = self._read_views({name: getattr(self, name) for name in _VIEWS} | {**update})  # type: ignore[operator]
        return super().model_copy(update=update, deep=deep)

    @property
    def has_recorded_run(self) -> bool:
        return any(run.recorded for run in self.runs)

    def set_differences(self, differences: Sequence[Difference]) -> None:
        """Gives it one or more differences, and the verdict that the first of them means."""
        varies = differences[0].counterpart is Counterpart.ITSELF
        self.verdict = Verdict.NONDETERMINISTIC if varies else Verdict.DIFFERENT
        self.differences = list(differences)

    def add_notes(self, *notes: Note) -> None:
        self.note_facts = [*dict.fromkeys([*self.note_facts, *notes])]
