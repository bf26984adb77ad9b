"""The list of workers, and the routes that only workers use."""

from datetime import datetime
from tempfile import TemporaryFile
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from app.service import fleet, leases
from app.service.api.access import ReadsProject, ServiceDep, WorkerToken
from app.service.api.transfers import file_response
from workers.model.results import ToolchainId
from workers.tasks.protocol import LEASE_HEADER, Handback, Heartbeat, HeartbeatReply, Outcome, Work

router = APIRouter(prefix="/workers", tags=["workers"])

WorkerId = Annotated[str, Path(pattern=r"^[\w-]{1,64}$")]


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


async def _proof(
    token: WorkerToken,
    worker_id: WorkerId,
    batch_id: Annotated[int, Path(ge=0, lt=2**31)],
    secret: Annotated[str, Header(alias=LEASE_HEADER)],
) -> leases.LeaseProof:
    return leases.LeaseProof(token, worker_id, batch_id, secret)


ProofDep = Annotated[leases.LeaseProof, Depends(_proof)]


@router.get("")
def list_workers(service: ServiceDep, _: ReadsProject) -> WorkerList:
    """The workers heard from in the last day, and their toolchains."""
    with service.database.reading() as session:
        workers = fleet.list_workers(session)
    entries = [
        WorkerEntry(
            **vars(worker),
            families={toolchain.name: toolchain.family for toolchain in worker.toolchains},
            live=fleet.is_live(service, worker),
        )
        for worker in workers
    ]
    return WorkerList(workers=entries)


# What follows is between a server and its workers, and no part of the public API.
@router.put("/{worker_id}", include_in_schema=False)
def heartbeat(
    service: ServiceDep, token: WorkerToken, worker_id: WorkerId, beat: Heartbeat
) -> HeartbeatReply:
    return fleet.heartbeat(service, token, worker_id, beat)


batch = APIRouter(prefix="/{worker_id}/batches/{batch_id}", include_in_schema=False)


@batch.post("/claim")
def claim(service: ServiceDep, proof: ProofDep) -> Work:
    return leases.claim(service, proof)


@batch.get("/files/{digest}")
def download(service: ServiceDep, proof: ProofDep, digest: str) -> Response:
    return file_response(service, leases.check_input(service, proof, digest), digest)


@batch.put("/files/{digest}", status_code=204)
async def upload(request: Request, service: ServiceDep, proof: ProofDep, digest: str) -> None:
    with TemporaryFile() as content:
        async for chunk in request.stream():
            content.write(chunk)
        content.seek(0)
        await run_in_threadpool(leases.store_file, service, proof, digest, content)


@batch.post("/outcome", status_code=204)
def finish(service: ServiceDep, proof: ProofDep, outcome: Outcome) -> None:
    leases.finish(service, proof, outcome)


@batch.post("/handback", status_code=204)
def hand_back(service: ServiceDep, proof: ProofDep, handback: Handback) -> None:
    leases.hand_back(service, proof, handback.error)


router.include_router(batch)
