"""What there is to add to a verdict or a diagnosis, as data. Reports find the words."""

from enum import StrEnum

from pydantic import BaseModel, Field


class NoteKind(StrEnum):
    """Each kind says which fields of its `Note` are filled in."""

    # Of a build.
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

    # Of a diagnosis.
    DOES_NOT_VARY = "does-not-vary"
    """It was skipped, since the build does not differ from itself."""
    NO_TIME_LEFT = "no-time-left"
    """It was skipped, since it was given no time."""
    TURN_TOO_LATE = "turn-too-late"
    """It was skipped, since other builds used up the job's time for diagnosis."""
    DIAGNOSIS_FAILED = "diagnosis-failed"
    """The build could not be set up for it, for `reason`."""
    DIAGNOSIS_LOST = "diagnosis-lost"
    """No worker finished it, for `reason`."""
    STAGE_TIMED_OUT = "stage-timed-out"
    """Time ran out in the `DiagnosisStage` that is `subject`."""
    STAGE_FAILED = "stage-failed"
    """The `DiagnosisStage` that is `subject` failed, for `reason`."""
    REPEATS_TIMED_OUT = "repeats-timed-out"
    """Time ran out while `rebuild` repeated the action to find its factors."""
    FACTOR_NOT_TRIED = "factor-not-tried"
    """This machine could not vary the factor `subject`, for `reason`."""
    DID_NOT_RECUR = "did-not-recur"
    """All of `numbers[0]` runs agreed."""
    ONLY_RECORDED_RUN_DIFFERS = "only-recorded-run-differs"
    """No variation gives another output, although the recorded run had one."""
    DIFFERS_WHEN_PINNED = "differs-when-pinned"
    """It differs although the heap and the system's random numbers are pinned."""
    WORDS_VARY = "words-vary"
    """The command itself differs. It holds the output of the commands in `names`, if any."""
    HEAP_NOT_PINNED = "heap-not-pinned"
    """The heap is blamed without proof, since the sandbox cannot turn ASLR off."""
    SEEDS_AGREE = "seeds-agree"
    """All of `numbers[0]` heap seeds gave one output."""
    SEEDS_DO_NOT_REPEAT = "seeds-do-not-repeat"
    """The heap is blamed without proof, since this system's seeds do not pin it."""
    NO_DUMPS = "no-dumps"
    """The compiler `subject` cannot print its IR after each pass."""
    BEFORE_ANY_PASS = "before-any-pass"
    """The runs differ already in what the front end gives."""
    IN_FIRST_PASS = "in-first-pass"
    """The pass that is named has the first dump, so its input may have differed too."""
    AFTER_ALL_PASSES = "after-all-passes"
    """The outputs differ, and none of the dumps do."""

    # Of a replay.
    OTHER_TOOLCHAINS = "other-toolchains"
    """The bundle was made with the toolchains in `names`, and not with these."""
    SEEDS_NOT_APPLIED = "seeds-not-applied"
    """The bundle's seeds are of no use, since the sandbox cannot turn ASLR off."""
    OTHER_HEAPS = "other-heaps"
    """The bundle's seeds give other heaps on this machine."""

    # Of a bisection.
    NO_TOOLCHAIN_VARIES = "no-toolchain-varies"
    """The bundle's fault never showed."""
    EVERY_TOOLCHAIN_VARIES = "every-toolchain-varies"
    ALL_TOOLCHAINS_AGREE = "all-toolchains-agree"
    BOUNDARY_UNCERTAIN = "boundary-uncertain"
    """The toolchains in `names` lie inside the boundary, and could not compile the build."""
    ANOTHER_BOUNDARY = "another-boundary"
    """It also changes between the two toolchains in `names`."""

    # Of a reduction.
    SEARCH_UNFINISHED = "search-unfinished"
    BINARY_FILES_KEPT = "binary-files-kept"
    """The files in `names` are not text, so they stayed whole."""
    PROBLEM_LOST = "problem-lost"
    """The reduced input did not show the problem in fresh runs."""
    PASS_NOT_ISOLATED = "pass-not-isolated"
    """The module before the pass could not be had, for `reason`."""
    NO_PASS_RUNNER = "no-pass-runner"
    """The program `subject`, which runs one pass, is not beside the compiler."""
    PASS_RUNNER_FAILED = "pass-runner-failed"
    """The program `subject` could not run the pass alone."""
    PASS_STEADY_ALONE = "pass-steady-alone"
    """The pass gave one output in `numbers[0]` runs of its own."""


class DiagnosisStage(StrEnum):
    """What a diagnosis looks for. One that fails or is cut short leaves a note."""

    FACTORS = "factors"
    SEEDS = "seeds"
    COMPARISON = "comparison"
    PASS = "pass"
    BUNDLE = "bundle"


class Note(BaseModel, frozen=True):
    kind: NoteKind
    subject: str = Field("", description="The file, option, variation or toolchain concerned.")
    reason: str = Field("", description="What the system or the sandbox gave as the cause.")
    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = Field((), description="In place of `subject`, if there are several.")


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
