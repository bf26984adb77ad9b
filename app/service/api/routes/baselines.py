"""A branch's latest results, which a job can take as its baseline."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from app.inputs.spec.document import Label
from app.model.baseline import Baseline
from app.service import changes
from app.service.api.access import ReadsProject, ServiceDep
from app.service.api.errors import documented
from app.service.api.transfers import MeasuredRoute

router = APIRouter(tags=["jobs"], route_class=MeasuredRoute)


class BaselineWanted(BaseModel):
    branch: Label
    names: list[Label] = Field(
        [],
        max_length=1_000_000,
        fail_fast=True,
        description="Builds whose latest result is wanted even if it is of an older commit.",
    )


@router.post("/baseline", responses=documented(400, 413))
def get_baseline(service: ServiceDep, project: ReadsProject, wanted: BaselineWanted) -> Baseline:
    """The latest result of each build of a branch, for a spec's `baseline`. It changes nothing."""
    return changes.baseline_of(service, project, wanted.branch, wanted.names)
