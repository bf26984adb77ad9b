"""Multipart bodies. Routes read them only after the token's kind has been checked."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile

from app.service.errors import RefusalError

MAX_SPEC_BYTES = 128 << 20

FILE = {"type": "string", "format": "binary"}


def multipart_body(
    *, optional: dict[str, Any] | None = None, **parts: dict[str, Any]
) -> dict[str, Any]:
    """The OpenAPI description of a body with these parts."""
    schema = {"type": "object", "required": list(parts), "properties": parts | (optional or {})}
    content = {"multipart/form-data": {"schema": schema}}
    return {"requestBody": {"required": True, "content": content}}


@asynccontextmanager
async def form_of(request: Request) -> AsyncIterator[FormData]:
    try:
        form = await request.form(max_files=4, max_fields=4, max_part_size=MAX_SPEC_BYTES)
    except FormParserError as error:
        raise RefusalError(400, "bad_request", f"the multipart body is broken: {error}") from error
    try:
        yield form
    finally:
        await form.close()


def file_part(form: FormData, name: str) -> UploadFile:
    part = form.get(name)
    if not isinstance(part, UploadFile):
        message = f"send `{name}` as a file in a multipart body, as with `curl -F {name}=@FILE`"
        raise RefusalError(422, "bad_request", message)
    return part


async def spec_part(form: FormData) -> bytes:
    if isinstance(text := form.get("spec"), str):
        return text.encode(errors="replace")
    spec = await file_part(form, "spec").read(MAX_SPEC_BYTES + 1)
    if len(spec) > MAX_SPEC_BYTES:
        raise RefusalError(413, "too_large", f"the spec is past {MAX_SPEC_BYTES >> 20} MiB")
    return spec
