"""`shaderaudit backup`: saves a service that runs on SQLite."""

from argparse import Namespace
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service.backup import back_up
from bitcode.wording import counted, listed
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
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
