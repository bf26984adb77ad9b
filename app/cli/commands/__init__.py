"""The commands. Each is a row of `COMMANDS`, and a module with a function `configure(parser)`."""

from collections.abc import Container
from importlib import import_module

from app.cli.parsing import CommandParser

COMMANDS = {
    "rebuild": "Run a whole build twice, and name the commands at fault.",
    "check": "Audit builds here, with no server.",
    "ci": "Run record and check, or rebuild, as suits this CI run.",
    "submit": "Audit builds on the service.",
    "jobs": "List a project's jobs on the service.",
    "report": "Show the report of one of them, or what it changed.",
    "record": "Run a build, and write down its commands for check and submit.",
    "diff": "Explain how two artifacts, or two folders of them, differ.",
    "inspect": "Show what artifacts hold, and lint them together.",
    "replay": "Reproduce both outputs of a finding, or try a fix on it.",
    "verify": "Check files against a signed attestation.",
    "reduce": "Shrink a build that differs from itself to a few lines.",
    "bisect": "Find the toolchain with which a fault comes or goes.",
    "toolchain": "Manage the compilers that builds may name.",
    "serve": "Run the service: API, dashboard and a worker.",
    "worker": "Run one more worker.",
    "migrate": "Bring the database up to date.",
    "strike": "Forget the evidence of a worker that could not be trusted.",
    "backup": "Save a service that runs on SQLite, in one file.",
    "restore": "Put such a backup back.",
    "storage": "Move the service's files between its disk and a bucket.",
    "token": "Create, list and revoke tokens.",
    "key": "List, export and change the keys that the service signs with.",
    "slack": "Send a project's alerts to a Slack channel.",
    "completion": "Print a script that makes a shell complete these commands.",
}


_MAINTENANCE = ("migrate", "strike", "backup", "restore", "storage")
"""These share the module `maintenance`, which has a function `configure_NAME` for each."""
SERVICE_COMMANDS = ("serve", "worker", *_MAINTENANCE, "token", "key", "slack")
"""Those that are for the service's own machines, and so not for Windows."""


def make_parser(loaded: Container[str] = COMMANDS) -> CommandParser:
    """Builds the parser. Only the commands in `loaded` are imported and know their options."""
    root = CommandParser(
        prog="shaderaudit",
        description="Find shader and bitcode builds that are not reproducible, and explain why.",
        epilog="Exit status: 0 equal or passed, 1 differences or lints, 2 trouble.",
    )
    root.add_argument("--version", action="store_true", help="Show the version.")
    commands = root.add_subparsers(title="commands", metavar="COMMAND")
    # The others are needed only to be listed, in the help or after a mistyped name.
    for name in [name for name in COMMANDS if name in loaded] or COMMANDS:
        parser = commands.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])
        if name in loaded and name in _MAINTENANCE:
            getattr(import_module(f"{__name__}.maintenance"), f"configure_{name}")(parser)
        elif name in loaded:
            import_module(f"{__name__}.{name}").configure(parser)
    return root
