"""The ways in which the service says no."""

from workers.errors import TroubleError


class RefusalError(TroubleError):
    def __init__(
        self, status: int, code: str, message: str, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after


class NotFoundError(RefusalError):
    """Also the answer for what belongs to another project."""

    def __init__(self, what: str) -> None:
        super().__init__(404, "not_found", f"this project has no such {what}")
