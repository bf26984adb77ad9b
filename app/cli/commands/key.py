"""`shaderaudit key`: manages each project's signing keys, where its database can be reached."""

import sys
from argparse import Namespace
from pathlib import Path

from app.attestation.signatures import PrivateKey, read_private_key
from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser, number
from app.reports.terminal import print_json, print_table
from app.service import signing, tokens
from app.service.context import Service, existing_service
from app.service.store.tables import Project
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    listing, exporting, rotating, revoking = parser.subcommands(
        list=list_keys, export=export, rotate=rotate, revoke=revoke
    )
    for each in (listing, exporting, rotating):
        each.add_argument("--project", metavar="NAME", help="Only this project; by default, all.")
    listing.add_format()
    rotating.add_argument("--key", type=Path, metavar="FILE", help="Use this private key of yours.")
    revoking.add_argument("number", **number(1), help="From `key list`.")


def list_keys(given: Namespace) -> None:
    """List the keys that the service signs with, or once did."""
    service, projects = _chosen(given.project)
    keys = {key.number: key for each in projects for key in signing.all_keys(service, each.id)}
    rows = [
        {
            "number": key.number,
            "project": key.project and key.project.name,
            "state": "signing" if key.private_pem else "revoked" if key.revoked_at else "retired",
            "created": key.created_at.date().isoformat(),
            "id": key.key_id,
        }
        for _, key in sorted(keys.items(), reverse=True)
    ]
    if given.format == "json":
        print_json({"keys": rows})
    else:
        cells = ([value or "(all)" for value in row.values()] for row in rows)
        print_table([["NUMBER", "PROJECT", "STATE", "CREATED", "FINGERPRINT"], *cells])


def export(given: Namespace) -> None:
    """Print the public keys that are not revoked, for `shaderaudit verify --key`."""
    service, projects = _chosen(given.project)
    print(signing.key_file(service, [each.id for each in projects]), end="")


def rotate(given: Namespace) -> None:
    """Sign with a new key. What earlier keys signed can still be verified."""
    service, projects = _chosen(given.project)
    if given.key and len(projects) > 1:
        raise TroubleError("a key signs for one project: name it with --project")
    for project in projects:
        key = read_private_key(given.key) if given.key else PrivateKey.generate()
        signing.rotate(service, project.id, key)
        print(f"{project.name} now signs with the key {key.public.id}.", file=sys.stderr)


def revoke(given: Namespace) -> None:
    """Stop offering an earlier key, so that what it signed is no longer trusted."""
    key = signing.revoke(existing_service(load_settings()), given.number)
    print(
        f"Key {key.number} is revoked ({key.key_id}). Hand out `key export` again.", file=sys.stderr
    )


def _chosen(name: str | None) -> tuple[Service, list[Project]]:
    service = existing_service(load_settings())
    with service.database.reading() as session:
        if name is not None:
            return service, [tokens.project_called(session, name)]
        if every := tokens.projects(session):
            return service, list(every.values())
    raise TroubleError("each key is a project's, and there is none: see `shaderaudit token create`")
