"""How the files that a user's own build left compare with those of a rebuild."""

from enum import StrEnum

from pydantic import BaseModel, Field

RELEASE_CONTENTS = ".shaderaudit-release.json"
"""The name of a `ReleaseContents` among the shipped files."""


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
    CPU = "cpu"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    ShippedReason.SOURCE: "the source changed since",
    ShippedReason.COMPILER: "another compiler version",
    ShippedReason.FLAGS: "other flags",
    ShippedReason.PATH: "another path",
    ShippedReason.UNSIGNED: "an unsigned container",
    ShippedReason.CPU: "another CPU",
}


class ReleaseContents(BaseModel):
    """What a release holds, for outputs that are not at their own paths in it."""

    anywhere: dict[str, str] = {}
    """Where each file is, within packs too, by its SHA-256."""
    by_name: dict[str, dict[str, str]] = {}
    """For an output's path, the same of just the files that have its name."""


class ShippedFile(BaseModel):
    path: str = Field(description="The output's path, from the source root.")
    digest: str | None = Field(description="The shipped file's SHA-256; null if there is none.")
    rebuilt: str = Field(description="The SHA-256 of the output that it was compared with.")
    found_as: str | None = Field(None, description="Where it is in a release laid out otherwise.")


class ShippedResult(BaseModel):
    match: ShippedMatch
    files: list[ShippedFile]
    reasons: list[ShippedReason] = Field([], description="The likely ones, if the files differ.")
    guessed: bool = Field(False, description="Nothing that the files record shows the reason.")
    explanation: str = Field("", description="The match and its reasons, in one line.")

    @property
    def lacks_a_file(self) -> bool:
        """Nothing lets such a build pass, since there was nothing to compare."""
        return self.match is ShippedMatch.MISSING or any(not file.digest for file in self.files)

    @property
    def headline(self) -> str:
        """Gives what builds that differ for the same reason share."""
        if self.match is ShippedMatch.MISSING:
            return "a shipped file is missing"
        labels = ", and ".join(reason.label for reason in self.reasons)
        return ("perhaps " * self.guessed + labels) if labels else "no reason is recorded"
