"""`shaderaudit storage`: moves the service's sources, artifacts and bundles."""

from argparse import Namespace
from contextlib import nullcontext

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service import home
from app.service.context import existing_service
from app.service.store.blobs import Blobs, move_files
from bitcode.wording import counted, listed
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    (moving,) = parser.subcommands(move=move)
    moving.add_argument("target", metavar="TARGET", help="s3://BUCKET/PREFIX, or `disk`.")
    keep = "Only copy, which can be done while the service runs."
    moving.add_argument("--keep", action="store_true", help=keep)


def move(given: Namespace) -> None:
    """Move the stored files from where the settings have them now. Stop every server first."""
    settings = load_settings()
    bucket = "" if given.target == "disk" else given.target
    service = existing_service(settings)
    if not home.claimed_for(settings.home):
        raise TroubleError(f"no service has run in {settings.home}: set SHADERAUDIT_HOME")
    with nullcontext() if given.keep else home.unserved(settings.home):
        target = Blobs(settings.home / "blobs", bucket)
        copied, lost = move_files(service.database, service.blobs, target, keep=given.keep)
    step = f"set SHADERAUDIT_STORAGE_URL={bucket}" if bucket else "unset SHADERAUDIT_STORAGE_URL"
    print(f"{target.storage.name} has {counted(copied, 'file')}. To use them, {step}")
    if lost:
        raise TroubleError(
            f"{counted(len(lost), 'file')} could not be moved, being absent or damaged in "
            f"{service.blobs.storage.name}: {listed(lost)}"
        )
