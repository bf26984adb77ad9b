"""`shaderaudit restore`: puts back what `shaderaudit backup` saved."""

from argparse import Namespace
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service import backup
from bitcode.wording import counted, listed
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(restore).add_argument
    add("file", metavar="FILE", type=Path, help="A file from `shaderaudit backup`.")


def restore(given: Namespace) -> None:
    """Put a backup into SHADERAUDIT_HOME. Stop the service first."""
    settings = load_settings()
    done = backup.restore(settings, given.file)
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
