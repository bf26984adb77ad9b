"""The error for a command that cannot be run as it is written."""

from workers.errors import TroubleError


class CommandError(TroubleError):
    pass
