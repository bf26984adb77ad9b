"""A finished job's signed attestation, and the public keys that verify it."""

from datetime import datetime

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from app.attestation.statement import MEDIA_TYPE
from app.service import signing
from app.service.api.access import ReadsProject, ServiceDep
from app.service.api.errors import documented
from app.service.api.transfers import attestation_response, keys_response

router = APIRouter(tags=["attestations"])


class KeyEntry(BaseModel):
    id: str = Field(description="Its OpenSSH fingerprint, which envelopes give as `keyid`.")
    pem: str
    created_at: datetime


class KeyList(BaseModel):
    keys: list[KeyEntry]


@router.get(
    "/jobs/{job_id}/attestation",
    response_class=Response,
    responses={200: {"content": {MEDIA_TYPE: {}}}, **documented(404, 409)},
)
def get_attestation(service: ServiceDep, project: ReadsProject, job_id: str) -> Response:
    """A line for each build that was proved reproducible: an in-toto statement, in DSSE."""
    return attestation_response(service, project, job_id)


@router.get("/keys")
def list_keys(service: ServiceDep, project: ReadsProject) -> KeyList:
    """The key that signs for this project now, then those that once did and are not revoked."""
    keys = signing.trusted_keys(service, project)
    return KeyList(
        keys=[KeyEntry(id=k.key_id, pem=k.public_pem, created_at=k.created_at) for k in keys]
    )


@router.get(
    "/keys.pem",
    response_class=Response,
    responses={200: {"content": {"application/x-pem-file": {}}}},
)
def get_keys_file(service: ServiceDep, project: ReadsProject) -> Response:
    """The same keys as one file, for `shaderaudit verify --key`."""
    return keys_response(service, project)
