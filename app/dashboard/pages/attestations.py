"""The attestation and the public keys to which a job's page links."""

from fastapi import APIRouter, Response

from app.api.dependencies import ServiceDep
from app.api.downloads import attestation_response, keys_response
from app.dashboard.guard import SignedInRoute, VisitorDep

router = APIRouter(route_class=SignedInRoute)


@router.get("/jobs/{job_id}/attestation")
def download_attestation(service: ServiceDep, visitor: VisitorDep, job_id: str) -> Response:
    return attestation_response(service, visitor.project_id, job_id)


@router.get("/keys.pem")
def download_keys(service: ServiceDep) -> Response:
    return keys_response(service)
