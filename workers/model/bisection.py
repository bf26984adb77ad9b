"""Where in a list of toolchains a fault comes or goes, or an output changes."""

from pydantic import BaseModel, Field

from bitcode.comparison import Comparison, Impact
from workers.model.results import Verdict


class BisectedToolchain(BaseModel):
    name: str
    verdict: Verdict | None = Field(description="Null if the search had no need of it.")
    run_count: int
    version: str = ""
    output_count: int = 0
    problem: str | None = None
    impact: Impact | None = Field(None, description="How its output differs from the first's.")
    message: str = Field("", description="Why it was passed over.")


class Bisection(BaseModel):
    name: str
    toolchains: list[BisectedToolchain]
    boundary: tuple[str, str] | None = Field(description="The two between which it changes.")
    rate: float | None = Field(
        None, description="The lowest share of pairs of runs that differed with a faulty toolchain."
    )
    clean_runs: int | None = Field(
        None, description="The agreeing runs that make a miss less likely than 1 in 1,000."
    )
    comparison: Comparison | None = Field(None, description="The difference at the boundary.")
    notes: list[str] = []
