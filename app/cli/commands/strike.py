"""`shaderaudit strike`: forgets the evidence of a worker that could not be trusted."""

from argparse import Namespace

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.service.context import existing_service
from app.service.striking import strike_out
from bitcode.wording import counted
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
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
