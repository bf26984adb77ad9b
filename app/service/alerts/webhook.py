"""Posts to an incoming webhook. Its URL is a secret, so no error or log line here holds it."""

import asyncio
import logging
import re
from contextvars import ContextVar

import httpx
from pydantic import AnyUrl

from workers.errors import TroubleError

TIMEOUT_SECONDS = 10
"""For the whole of a post, however slowly its answer trickles in."""

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_TRANSIENT = (408, 429)
# Slack's reasons are words such as `channel_is_archived`. Any other body might echo the URL.
_REASON = re.compile(rb"[a-z_]{1,60}")

# httpx logs the URL of every request.
_posting = ContextVar("posting", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _posting.get())


class WebhookError(TroubleError):
    def __init__(self, message: str, *, transient: bool = False, retry_after: int = 0) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after


def checked(text: str) -> str:
    """The URL in what an operator pasted or piped."""
    try:
        (word,) = text.split()
        url = AnyUrl(word)
    except ValueError:
        raise WebhookError("that is not a URL: expected https://hooks.slack.com/...") from None
    if url.scheme != "https" and not (url.scheme == "http" and url.host in _LOOPBACK):
        raise WebhookError("a webhook's URL must start with https://")
    if re.match("/(workflows|triggers)/", url.path or "") and url.host == "hooks.slack.com":
        raise WebhookError(
            "that URL starts a Slack workflow, which cannot show our messages: "
            "make an incoming webhook, whose URL has /services/ in it"
        )
    return str(url)


def post(url: str, payload: str) -> None:
    """Returns only if the message was accepted. Redirects are not followed."""
    hushed = _posting.set(True)
    try:
        asyncio.run(asyncio.wait_for(_post(url, payload), TIMEOUT_SECONDS))
    except (httpx.HTTPError, UnicodeError, TimeoutError) as error:
        message = f"Slack could not be reached ({type(error).__name__})"
        raise WebhookError(message, transient=True) from None
    finally:
        _posting.reset(hushed)


async def _post(url: str, payload: str) -> None:
    headers = {"Content-Type": "application/json"}
    async with (
        httpx.AsyncClient(timeout=None, trust_env=AnyUrl(url).host not in _LOOPBACK) as client,
        client.stream("POST", url, content=payload, headers=headers) as response,
    ):
        if not response.is_success:
            raise _refusal(response, await anext(response.aiter_bytes(100), b""))


def _refusal(response: httpx.Response, start: bytes) -> WebhookError:
    status = response.status_code
    body = start.strip()
    told = _REASON.fullmatch(body) and body not in response.url.raw_path
    reason = body.decode() if told else httpx.codes.get_reason_phrase(status)
    wait = re.fullmatch(r"[0-9]{1,9}", response.headers.get("Retry-After", ""))
    return WebhookError(
        f"Slack answered {status} {reason}".strip(),
        transient=status in _TRANSIENT or response.is_server_error,
        retry_after=int(wait[0]) if wait else 0,
    )
