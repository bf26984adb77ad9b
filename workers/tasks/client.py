"""A worker's side of the API's worker routes."""

import logging
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from workers.digests import file_digest
from workers.errors import TroubleError
from workers.tasks.protocol import LEASE_HEADER, Handback, Heartbeat, HeartbeatReply, Outcome, Work

log = logging.getLogger(__name__)
T = TypeVar("T")

_WORK: TypeAdapter[Work] = TypeAdapter(Work)
_JSON = {"Content-Type": "application/json"}


class ApiError(TroubleError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class UnreachableError(TroubleError):
    """The API, or its database, is away for now."""


class LeaseLostError(Exception):
    """The batch is finished, cancelled or another worker's."""


@dataclass(frozen=True)
class Lease:
    """The worker picks the secret, so it can repeat a claim whose answer was lost."""

    batch: int
    secret: str = field(default_factory=secrets.token_urlsafe)
    stop: threading.Event = field(default_factory=threading.Event)


class ApiClient:
    def __init__(self, url: str, token: str, worker_id: str) -> None:
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1/workers/",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(120, connect=5),
        )
        self._id = worker_id

    def heartbeat(self, beat: Heartbeat) -> HeartbeatReply:
        body = beat.model_dump_json()
        reply = _once(lambda: _checked(self._http.put(self._id, content=body, headers=_JSON)))
        return HeartbeatReply.model_validate_json(reply.content)

    def claim(self, lease: Lease) -> Work:
        return _WORK.validate_json(self._post(lease, "claim").content)

    def finish(self, lease: Lease, outcome: Outcome) -> None:
        self._post(lease, "outcome", outcome)

    def hand_back(self, lease: Lease, error: str | None) -> None:
        self._post(lease, "handback", Handback(error=error))

    def download(self, lease: Lease, digest: str, target: Path) -> None:
        def attempt() -> None:
            url = self._url(lease, f"files/{digest}")
            with self._http.stream("GET", url, headers={LEASE_HEADER: lease.secret}) as response:
                _checked(response)
                with target.open("wb") as file:
                    file.writelines(response.iter_bytes())

        _patiently(lease, attempt)
        if file_digest(target) != digest:
            raise TroubleError(f"the stored file {digest} is damaged")

    def upload(self, lease: Lease, path: Path) -> None:
        """Stores a file that is named by its digest."""

        def attempt() -> None:
            url = self._url(lease, f"files/{path.name}")
            with path.open("rb") as file:
                _checked(self._http.put(url, content=file, headers={LEASE_HEADER: lease.secret}))

        _patiently(lease, attempt)

    def _post(self, lease: Lease, action: str, body: BaseModel | None = None) -> httpx.Response:
        url = self._url(lease, action)
        content = body.model_dump_json() if body else None
        headers = {LEASE_HEADER: lease.secret, **_JSON}
        return _patiently(
            lease, lambda: _checked(self._http.post(url, content=content, headers=headers))
        )

    def _url(self, lease: Lease, action: str) -> str:
        return f"{self._id}/batches/{lease.batch}/{action}"


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    if response.status_code == httpx.codes.CONFLICT:
        raise LeaseLostError
    response.read()
    try:
        message = response.json()["error"]["message"]
    except (ValueError, LookupError, TypeError):
        message = response.reason_phrase
    if response.status_code in (502, 503, 504):
        raise UnreachableError(f"the API is unavailable: {message}")
    raise ApiError(response.status_code, f"the API answered {response.status_code}: {message}")


def _once(attempt: Callable[[], T]) -> T:
    try:
        return attempt()
    except httpx.TransportError as error:
        raise UnreachableError(f"cannot reach the API: {error}") from error


def _patiently(lease: Lease, attempt: Callable[[], T]) -> T:
    """Outwaits a restart of the API or its database, for as long as the batch is wanted."""

    def pause(seconds: float) -> None:
        if lease.stop.wait(seconds):
            raise LeaseLostError

    def tell(state: RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        log.warning("%s; trying again", error, extra={"batch": lease.batch})

    away, backoff = retry_if_exception_type(UnreachableError), wait_exponential(0.2, max=3)
    return Retrying(pause, wait=backoff, retry=away, before_sleep=tell)(lambda: _once(attempt))
