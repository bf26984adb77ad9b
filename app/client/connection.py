"""Speaks to the service, and tries again through a restart or a full queue."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from app.reports.terminal import say
from workers.errors import TroubleError
from workers.settings import Settings

SECONDS_TO_FIND_SERVER = 30
SECONDS_OF_OUTAGE = 300
MAX_PAUSE_SECONDS = 60

# 500 is among them because a service that is losing its database answers so.
_PASSING = frozenset((408, 429, 500, 502, 503, 504))
_BACKOFF = wait_exponential(0.25, max=5)
_SUSPECTS = {401: "TOKEN", 403: "TOKEN", 404: "URL", 405: "URL"}

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)


class ServerError(TroubleError):
    """A request failed. One that is `passing` may succeed if it is made again after `pause`."""

    def __init__(
        self, message: str, status: int | None = None, *, passing: bool = False, pause: float = 0
    ) -> None:
        super().__init__(message)
        self.status, self.passing, self.pause = status, passing, pause


def connect(settings: Settings, *, advice: str = "") -> httpx.Client:
    """Makes a client of the service. The `advice` ends the complaint if no address is set."""
    url, token = settings.url, settings.token.get_secret_value()
    if not url.startswith(("http://", "https://")):
        raise TroubleError(
            "set SHADERAUDIT_URL to the service's address, such as https://audit.example.com"
            + advice
        )
    if not (token and token.isascii() and token.isprintable()):
        raise TroubleError(
            "set SHADERAUDIT_TOKEN to a token from `shaderaudit token create --project NAME`"
        )
    project = {"Shaderaudit-Project": quote(settings.project)} if settings.project else {}
    try:
        return httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={"Authorization": f"Bearer {token}", **project},
            # Accepting the largest job takes minutes.
            timeout=httpx.Timeout(600, connect=10),
        )
    except httpx.InvalidURL as error:
        raise TroubleError(f"SHADERAUDIT_URL is not a URL: {error}") from error


class Connection:
    """Makes requests until one succeeds, the service stays away too long or `seconds` pass."""

    def __init__(self, client: httpx.Client, seconds: float | None) -> None:
        self._client = client
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._patience = SECONDS_TO_FIND_SERVER
        self._name = client.base_url.netloc.decode()

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def get(self, route: str, model: type[Model], **params: str | int) -> Model:
        """Asks for a JSON document, and reads it as `model`."""
        return self.ask(
            lambda client: client.build_request("GET", route, params=params),
            lambda response: model.model_validate_json(response.read()),
        )

    def ask(
        self,
        request: Callable[[httpx.Client], httpx.Request],
        read: Callable[[httpx.Response], T],
    ) -> T:
        """Sends a request and reads its answer. Both functions are called for each attempt."""
        failing_since, told = math.inf, ""

        def is_worth_retrying(error: BaseException) -> bool:
            nonlocal failing_since, told
            if not (isinstance(error, ServerError) and error.passing and self.seconds_left() > 0):
                return False
            # A full queue is no outage: it is waited out for as long as the user allows.
            now = time.monotonic()
            failing_since = math.inf if error.status == 429 else min(failing_since, now)
            if now - failing_since > self._patience:
                return False
            if str(error) != told:
                say(f"{(told := str(error))}; trying again")
            return True

        def pause(state: RetryCallState) -> float:
            asked = getattr(state.outcome and state.outcome.exception(), "pause", 0)
            return max(0, min(max(_BACKOFF(state), asked), self.seconds_left()))

        retrying = Retrying(time.sleep, wait=pause, retry=retry_if_exception(is_worth_retrying))
        return retrying(lambda: self._attempt(request(self._client), read))

    def _attempt(self, request: httpx.Request, read: Callable[[httpx.Response], T]) -> T:
        longest = max(self.seconds_left(), 10)
        limits = request.extensions["timeout"]
        request.extensions["timeout"] = {key: min(limits[key], longest) for key in limits}
        try:
            with closing(self._client.send(request, stream=True)) as response:
                if response.status_code != 500:
                    self._patience = SECONDS_OF_OUTAGE
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                return read(response)
        except httpx.RequestError as error:
            reason = f"cannot reach {self._name}: {str(error) or type(error).__name__}"
            raise ServerError(reason, passing=True) from error
        except ValueError as error:
            raise ServerError(
                f"{self._name} gave an answer that this shaderaudit cannot read: check "
                "SHADERAUDIT_URL, and that the service is not a newer release"
            ) from error

    def _refusal(self, response: httpx.Response) -> ServerError:
        status, after = response.status_code, response.headers.get("Retry-After", "")
        setting = "URL" if response.is_redirect else _SUSPECTS.get(status)
        try:
            message = str(response.json()["error"]["message"])
            # The service says what it lacks, unless it has no such route at all.
            if status == 404 and message != httpx.codes.get_reason_phrase(status):
                setting = None
        except (ValueError, KeyError, TypeError):
            message = response.reason_phrase
            if moved := response.headers.get("Location"):
                message += f" to {moved}"
        hint = f" (check SHADERAUDIT_{setting})" if setting else ""
        pause = min(float(after), MAX_PAUSE_SECONDS) if after.isdecimal() else 0
        reason = f"{self._name} answered {status}: {message}{hint}"
        return ServerError(reason, status, passing=status in _PASSING, pause=pause)
