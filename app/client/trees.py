"""Tells the service a job's sources by digest, to learn which files it lacks."""

from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel

from app.client.connection import Connection, ServerError
from app.inputs.selection import Selection
from workers.sources import archive


class PartialUpload(NamedTuple):
    tree: str
    missing: Selection
    """One file for each content that the service lacks."""


class _Latest(BaseModel):
    id: str | None
    files: dict[str, str]


class _Announced(BaseModel):
    id: str
    missing: list[str]


def announce(connection: Connection, selection: Selection) -> PartialUpload | None:
    """Gives None if every file has to be sent, as to a service of the first release."""
    # JSON carries only UTF-8, and an archive takes a backslash for a slash.
    names = "".join((*selection.files, *selection.folders))
    if "\\" in names or names.encode(errors="replace").decode() != names or not selection.files:
        return None
    contents = archive.copy(selection.root, selection.files, selection.folders, None)
    files = contents.index.files
    try:
        latest = connection.get("/trees/latest", _Latest)
        body: dict[str, Any] = {"files": files, "folders": selection.folders}
        changed = {
            path: digest for path, digest in files.items() if latest.files.get(path) != digest
        }
        removed = [path for path in latest.files if path not in files]
        if len(changed) + len(removed) < len(files):
            body |= {"base": latest.id, "files": changed, "removed": removed}
        answer = connection.ask(
            lambda client: client.build_request("POST", "/trees", json=body),
            lambda response: _Announced.model_validate_json(response.read()),
        )
    except ServerError as error:
        if error.status not in (404, 405):
            raise
        return None
    paths = {digest: path for path, digest in files.items()}
    wanted = [digest for digest in answer.missing if digest in paths]
    size = sum(contents.sizes[digest] for digest in wanted)
    missing = replace(
        selection, files=sorted(map(paths.__getitem__, wanted)), folders=[], size=size
    )
    return PartialUpload(answer.id, missing)
