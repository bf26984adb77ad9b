"""One measured figure: ours against a peer's, from the same run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    peer: str
    ours: float
    theirs: float
    unit: str
    target: float
    """The highest ratio that we aim for."""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.theirs else float("inf" if self.ours else 0)
