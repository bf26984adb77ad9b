"""Keeps a job's build reports on disk, so that memory does not grow with the job."""

from collections.abc import Iterator
from typing import IO

from app.model.report import BuildReport


class ReportSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, int] = {}

    def put(self, build: BuildReport) -> None:
        """A later report of a build takes the place of an earlier one."""
        self._places[build.number] = self._file.seek(0, 2)
        self._file.write(build.model_dump_json().encode() + b"\n")

    def get(self, number: int) -> BuildReport:
        self._file.seek(self._places[number])
        return BuildReport.model_validate_json(self._file.readline())

    def builds(self) -> Iterator[BuildReport]:
        return map(self.get, sorted(self._places))
