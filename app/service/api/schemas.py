"""The bodies of the API's answers, beyond those of a report."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from app.model.report import JobState, Summary
from bitcode.comparison import Comparison, Impact
from workers.model.results import ToolchainId, Verdict

Text = Annotated[str | None, Query(max_length=500, pattern=r"^[^\x00]*$")]
Limit = Annotated[int, Query(ge=1, le=1000)]

_NEXT = "Pass it as `after` for the next page. Null on the last."


class Accepted(BaseModel):
    id: str
    url: str = Field(description="Its page on the dashboard.")


class JobPage(BaseModel):
    jobs: list[Summary]
    next: str | None = Field(description=_NEXT)


class BuildEntry(BaseModel):
    """A build in a list. All but `number` and `name` are null until it has a result."""

    model_config = ConfigDict(from_attributes=True)

    number: int
    name: str
    verdict: Verdict | None
    impact: Impact | None
    problem: str | None
    passed: bool | None
    waived: bool | None
    run_count: int | None


class BuildPage(BaseModel):
    builds: list[BuildEntry]
    next: int | None = Field(description=_NEXT)


class ComparedFile(BaseModel):
    name: str
    digest: str


class ComparisonStatus(BaseModel):
    id: str
    state: JobState
    waiting_for: str | None
    a: ComparedFile
    b: ComparedFile
    comparison: Comparison | None


class WorkerEntry(BaseModel):
    id: str
    host: str
    sandbox: str
    slots: int
    toolchains: list[ToolchainId]
    families: dict[str, str] = Field({}, description="Each toolchain's family, by its name.")
    started_at: datetime
    seen_at: datetime = Field(description="Its last heartbeat.")
    live: bool
    trouble: str | None = Field(None, description="Why it is standing aside, if it is.")


class WorkerList(BaseModel):
    workers: list[WorkerEntry]


class Access(BaseModel):
    project: str
    can_write: bool = Field(description="False for a read-only token.")


class Health(BaseModel):
    status: str = "ok"
