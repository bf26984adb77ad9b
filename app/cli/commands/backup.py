"""`shaderaudit backup`: saves a service that runs on SQLite."""

from argparse import Namespace
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service.backup import back_up
from bitcode.wording import counted
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(backup).add_argument
    add("file", metavar="FILE", type=Path, help="The tar file to write.")


def backup(given: Namespace) -> None:
    """Write the SQLite database and the stored files to one file. The service may be running."""
    if given.file.is_dir() or not given.file.parent.is_dir():
        raise TroubleError(f"cannot write {given.file}: name a file in a folder that exists")
    settings = load_settings()
    files = counted(back_up(settings, given.file), "stored file")
    print(f"{given.file} holds the database and {files}.")
    if settings.storage_url:
        print(f"The files in {settings.storage_url} are not in it.")
