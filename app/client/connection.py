"""Speaks to the service, and tries again through a restart or a full queue."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import httpx

from app.client.progress import say
from workers.errors import TroubleError

SECONDS_TO_FIND_SERVER = 30
SECONDS_OF_OUTAGE = 300
LONGEST_PAUSE = 60

# 500 is among them because a service that is losing its database answers so.
_PASSING = frozenset((408, 429, 500, 502, 503, 504))
_SUSPECTS = {401: "TOKEN", 403: "TOKEN", 404: "URL", 405: "URL"}

T = TypeVar("T")


class ServerError(TroubleError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def connect(url: str, token: str) -> httpx.Client:
    url, token = url.strip(), token.strip()
    if not url.startswith(("http://", "https://")):
        raise TroubleError(
            "set SHADERAUDIT_URL to the service's address, such as https://audit.example.com, "
            "or use `shaderaudit check`, which needs no service"
        )
    if not (token and token.isascii() and token.isprintable()):
        raise TroubleError(
            "set SHADERAUDIT_TOKEN to a token from `shaderaudit token create --project NAME`"
        )
    try:
        return httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            # Accepting the largest job takes minutes.
            timeout=httpx.Timeout(600, connect=10),
        )
    except httpx.InvalidURL as error:
        raise TroubleError(f"SHADERAUDIT_URL is not a URL: {error}") from error


class Connection:
    def __init__(self, client: httpx.Client, seconds: float | None) -> None:
        self._client = client
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._patience = SECONDS_TO_FIND_SERVER
        self._name = client.base_url.netloc.decode()

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def ask(
        self,
        request: Callable[[httpx.Client], httpx.Request],
        read: Callable[[httpx.Response], T],
    ) -> T:
        """Both functions are called afresh for each attempt."""
        failing_since, pause, told = math.inf, 0.25, ""
        while True:
            asked_pause, status = 0.0, None
            try:
                return self._attempt(request(self._client), read)
            except httpx.RequestError as error:
                reason = f"cannot reach {self._name}: {str(error) or type(error).__name__}"
            except httpx.HTTPStatusError as error:
                reason, status = self._refusal(error.response), error.response.status_code
                if status not in _PASSING:
                    raise ServerError(reason, status) from error
                after = error.response.headers.get("Retry-After", "")
                asked_pause = min(float(after), LONGEST_PAUSE) if after.isdecimal() else 0
            # A full queue is no outage: it is waited out for as long as the user allows.
            failing_since = math.inf if status == 429 else min(failing_since, time.monotonic())
            if self.seconds_left() <= 0 or time.monotonic() - failing_since > self._patience:
                raise ServerError(reason, status)
            if reason != told:
                say(f"{(told := reason)}; trying again")
            time.sleep(max(0, min(max(pause, asked_pause), self.seconds_left())))
            pause = min(pause * 2, 5)

    def _attempt(self, request: httpx.Request, read: Callable[[httpx.Response], T]) -> T:
        longest = max(self.seconds_left(), 10)
        limits = request.extensions["timeout"]
        request.extensions["timeout"] = {key: min(limits[key], longest) for key in limits}
        response = self._client.send(request, stream=True)
        try:
            if response.status_code != 500:
                self._patience = SECONDS_OF_OUTAGE
            if not response.is_success:
                response.read()
                response.raise_for_status()
            return read(response)
        except ValueError as error:
            raise ServerError(
                f"{self._name} gave an answer that this shaderaudit cannot read: check "
                "SHADERAUDIT_URL, and that the service is not a newer release"
            ) from error
        finally:
            response.close()

    def _refusal(self, response: httpx.Response) -> str:
        try:
            message = str(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            message = response.reason_phrase
            if moved := response.headers.get("Location"):
                message += f" to {moved}"
        setting = "URL" if response.is_redirect else _SUSPECTS.get(response.status_code)
        hint = f" (check SHADERAUDIT_{setting})" if setting else ""
        return f"{self._name} answered {response.status_code}: {message}{hint}"
