"""How the files that a user's own build left compare with those of a rebuild."""

from enum import StrEnum

from pydantic import BaseModel, Field

LACKS_A_FILE = "a shipped file is missing"


class ShippedMatch(StrEnum):
    IDENTICAL = "identical"
    ONE_OF_ITS_OUTPUTS = "one-of-its-outputs"
    """The build is nondeterministic, and one of its runs gave the shipped files."""
    VARIES_ALIKE = "varies-alike"
    """The build is nondeterministic, and the shipped files differ only as its runs do."""
    DIFFERENT = "different"
    MISSING = "missing"


class ShippedReason(StrEnum):
    SOURCE = "source"
    COMPILER = "compiler"
    FLAGS = "flags"
    PATH = "path"
    UNSIGNED = "unsigned"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    ShippedReason.SOURCE: "the source changed since",
    ShippedReason.COMPILER: "another compiler version",
    ShippedReason.FLAGS: "other flags",
    ShippedReason.PATH: "another path",
    ShippedReason.UNSIGNED: "an unsigned container",
}


class ShippedFile(BaseModel):
    path: str = Field(description="The output's path, from the source root.")
    digest: str | None = Field(description="The shipped file's SHA-256; null if there is none.")
    rebuilt: str = Field(description="The SHA-256 of the output that it was compared with.")


class ShippedResult(BaseModel):
    match: ShippedMatch
    files: list[ShippedFile]
    reasons: list[ShippedReason] = Field([], description="The likely ones, if the files differ.")
    guessed: bool = Field(False, description="Nothing that the files record shows the reason.")
    explanation: str = Field("", description="The match and its reasons, in one line.")

    @property
    def lacks_a_file(self) -> bool:
        """Nothing lets such a build pass, since there was nothing to compare."""
        return self.match is ShippedMatch.MISSING

    @property
    def headline(self) -> str:
        """Gives what builds that differ for the same reason share."""
        if self.lacks_a_file:
            return LACKS_A_FILE
        labels = ", and ".join(reason.label for reason in self.reasons)
        return ("perhaps " * self.guessed + labels) if labels else "no reason is recorded"
