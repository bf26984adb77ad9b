"""What an audit has to add about a build beside its verdict, as data. Reports find the words."""

from enum import StrEnum

from pydantic import BaseModel, Field


class NoteKind(StrEnum):
    """Each kind says which fields of its `Note` are filled in."""

    VARIATION_NOT_APPLIED = "variation-not-applied"
    """This machine could not vary `subject`, for `reason`."""
    SAME_PROCESS_NOT_APPLIED = "same-process-not-applied"
    """The toolchain `subject` is not a library, so it cannot compile twice in one process."""
    ROOT_MOVED = "root-moved"
    """The sources could not be shown at their real path, for `reason`."""
    NOT_WATCHED = "not-watched"
    """What the build read is not known, for `reason`, so its runs are never reused."""
    RUNS_STOPPED = "runs-stopped"
    """Some runs were stopped by a limit or from outside, and are not counted."""
    EXTRA_RUNS_LOST = "extra-runs-lost"
    """More runs were wanted and could not be made, for `reason`."""
    RECORDED_INPUT_CHANGED = "recorded-input-changed"
    """The recorded run is not counted, since the file `subject` has changed."""
    RECORDED_TOOLCHAIN_DIFFERS = "recorded-toolchain-differs"
    """The recorded run is not counted, since the toolchain `subject` may be another."""
    RECORDED_RUN_DIFFERS = "recorded-run-differs"
    """The repeats agree with each other, and not with the recorded run."""
    CONTRADICTION_NOT_COMPARED = "contradiction-not-compared"
    """Another job got another output, and the two could not be compared, for `reason`."""
    FINDINGS_FROM_OTHER_RUNS = "findings-from-other-runs"
    """The output `subject` is shown from other runs, where it differs more: `numbers`, if known."""
    ONLY_PDB_DIFFERS = "only-pdb-differs"
    """The PDB differs, and the file that ships does not."""
    HEADER_DATE_IGNORED = "header-date-ignored"
    """The precompiled header `subject` differs only in a date, and all that uses it agrees."""
    OUTPUTS_NOT_KEPT = "outputs-not-kept"
    """Some files could not be stored, for `reason`."""
    NOT_LINTED = "not-linted"
    """The module `subject` is unreadable, or beyond the limits."""
    OPTIONS_DROPPED = "options-dropped"
    """The options in `subject` only write a depfile or a log, and were taken out."""
    EXECUTABLE_OPTIONS_DROPPED = "executable-options-dropped"
    """Only the executable acts on the options in `subject`, and the toolchain is a library."""
    OPTIONAL_OUTPUT_ABSENT = "optional-output-absent"
    """The compiler wrote no output of the role `subject`, and need not."""
    OUTPUTS_IGNORED = "outputs-ignored"
    """Files that match the pattern `subject` of `ignore_outputs` were not compared."""
    MEASUREMENTS_NOT_COMPARED = "measurements-not-compared"
    DEPFILES_NOT_COMPARED = "depfiles-not-compared"
    TEMPORARY_FILES_NOT_COMPARED = "temporary-files-not-compared"
    INTERMEDIATES_NOT_COMPARED = "intermediates-not-compared"
    """Files that only feed later commands, and do not ship, were not compared with what ships."""
    LIST_CUT = "list-cut"
    """Only the first `numbers[0]` of the files that were not compared are listed."""


class Note(BaseModel, frozen=True):
    kind: NoteKind
    subject: str = Field("", description="The file, option, variation or toolchain concerned.")
    reason: str = Field("", description="What the system or the sandbox gave as the cause.")
    numbers: tuple[int, ...] = ()


class ReuseObstacle(StrEnum):
    """Why the runs of earlier jobs did not answer for a build."""

    NEW = "new"
    """No earlier job ran this command with these options."""
    SOURCE_CHANGED = "source-changed"
    """It would find something else at `path`, which is empty if that cannot be told."""
    MACHINE_CHANGED = "machine-changed"
    """The toolchain, the sandbox, or a file that it reads outside the source root is another."""
    ROOT_MOVED = "root-moved"
    """Earlier runs saw the sources at another path, which may have reached the output."""
    TOO_FEW_RUNS = "too-few-runs"
    """This job asks for more runs, or for something that the earlier ones did not keep."""
    NOT_WATCHED = "not-watched"
    """What it reads is not all known."""


class NotReused(BaseModel, frozen=True):
    obstacle: ReuseObstacle
    path: str = ""
