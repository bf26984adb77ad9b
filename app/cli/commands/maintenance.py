"""The commands for a service's data: `migrate`, `backup`, `restore`, `storage` and `strike`."""

import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service import home
from app.service.backup import back_up, restore_from
from app.service.context import database_file, existing_service, open_service, require_same_database
from app.service.evidence import strike_out
from app.service.store.blobs import Blobs, move_files
from bitcode.wording import counted, listed
from workers.settings import load_settings


def configure_migrate(parser: CommandParser) -> None:
    parser.runs(migrate)


def migrate(given: Namespace) -> None:
    """Set the database up, or bring it up to date. `serve` also does so when it starts."""
    settings = load_settings()
    require_same_database(settings)
    file = database_file(settings)
    is_new = file and not file.exists()
    open_service(settings)
    said = f"Made a new, empty database at {file}." if is_new else "The database is up to date."
    print(said, file=sys.stderr)


def configure_backup(parser: CommandParser) -> None:
    add = parser.runs(backup).add_argument
    add("file", metavar="FILE", type=Path, help="The tar file to write.")


def backup(given: Namespace) -> None:
    """Write the SQLite database and the stored files to one file. The service may be running."""
    if given.file.is_dir() or not given.file.parent.is_dir():
        raise TroubleError(f"cannot write {given.file}: name a file in a folder that exists")
    settings = load_settings()
    made = back_up(settings, given.file)
    print(f"{made.file} holds the database and {counted(made.sound, 'stored file')}.")
    if settings.storage_url:
        print(f"The files in {settings.storage_url} are not in it.")
    if made.lost:
        raise TroubleError(
            f"the backup lacks {counted(len(made.lost), 'file')}, absent or damaged in "
            f"{settings.home / 'blobs'}: {listed(made.lost)}. Copy them from an earlier backup; "
            "if the service keeps its files in a bucket, set SHADERAUDIT_STORAGE_URL"
        )


def configure_restore(parser: CommandParser) -> None:
    add = parser.runs(restore).add_argument
    add("file", metavar="FILE", type=Path, help="A file from `shaderaudit backup`.")


def restore(given: Namespace) -> None:
    """Put a backup into SHADERAUDIT_HOME. Stop the service first."""
    settings = load_settings()
    done = restore_from(settings, given.file)
    print(f"{settings.home} is restored.")
    if done.withdrawn:
        print(f"Revoked or retired since the backup, and still so: {listed(done.withdrawn, 50)}.")
    if done.unchecked:
        print(
            f"These work again, even if they were revoked after the backup was made: "
            f"{listed(done.unchecked, 50)}. Check `shaderaudit token list` and `shaderaudit key "
            "list` before you start the service."
        )
    if done.aside:
        print(f"The database that it had is kept as {done.aside.name}.")
    if done.lost:
        raise TroubleError(
            f"{counted(len(done.lost), 'stored file')} could not be restored, being absent or "
            f"damaged: {listed(done.lost)}. All else is in place"
        )


def configure_storage(parser: CommandParser) -> None:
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


def configure_strike(parser: CommandParser) -> None:
    add = parser.runs(strike).add_argument
    add("maker", metavar="WORKER", help="Its id, or a host's name for every worker that ran there.")


def strike(given: Namespace) -> None:
    """Forget one worker's runs in every project, so that no later job reuses or is held to them."""
    struck = strike_out(existing_service(load_settings()), given.maker)
    if not any(struck):
        raise TroubleError(f"nothing is remembered of {given.maker}: see the Workers page")
    print(
        f"Forgot the runs of {counted(struck.identities, 'build')} and "
        f"{counted(struck.flaky_marks, 'flaky mark')}. "
        "Past reports are unchanged: run those jobs again."
    )
