"""The root of the errors that are a user's or an operator's to fix."""


class TroubleError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback."""
