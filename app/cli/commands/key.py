"""`shaderaudit key`: manages the service's signing keys, where its database can be reached."""

import sys
from argparse import Namespace
from pathlib import Path

from app.attestation.signatures import PrivateKey, read_private_key
from app.cli.parsing import CommandParser, number
from app.reports.terminal import print_json, print_table
from app.service import signing
from app.service.context import open_service
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    listing, _, rotating, revoking = parser.subcommands(
        list=list_keys, export=export, rotate=rotate, revoke=revoke
    )
    listing.add_format()
    rotating.add_argument("--key", type=Path, metavar="FILE", help="Use this private key of yours.")
    revoking.add_argument("number", **number(1), help="From `key list`.")


def list_keys(given: Namespace) -> None:
    """List the keys that the service signs with, or once did."""
    rows = [
        {
            "number": key.number,
            "state": "signing" if key.private_pem else "revoked" if key.revoked_at else "retired",
            "created": key.created_at.date().isoformat(),
            "id": key.key_id,
        }
        for key in signing.all_keys(open_service(load_settings()))
    ]
    if given.format == "json":
        print_json({"keys": rows})
    else:
        print_table([["NUMBER", "STATE", "CREATED", "FINGERPRINT"], *(r.values() for r in rows)])


def export(given: Namespace) -> None:
    """Print the public keys that are not revoked, for `shaderaudit verify --key`."""
    for key in signing.trusted_keys(open_service(load_settings())):
        print(key.public_pem, end="")


def rotate(given: Namespace) -> None:
    """Sign with a new key. What earlier keys signed can still be verified."""
    key = read_private_key(given.key) if given.key else PrivateKey.generate()
    signing.rotate(open_service(load_settings()), key)
    print(f"The service now signs with the key {key.public.id}.", file=sys.stderr)


def revoke(given: Namespace) -> None:
    """Stop offering an earlier key, so that what it signed is no longer trusted."""
    signing.revoke(open_service(load_settings()), given.number)
    print(f"Key {given.number} is revoked. Hand out `key export` again.", file=sys.stderr)
