"""The error for a spec that cannot be audited."""

from workers.errors import TroubleError


class SpecError(TroubleError):
    """Its message names the key, line or build at fault, and the likely fix."""
