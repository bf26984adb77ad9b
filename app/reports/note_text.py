"""Finds the words for every kind of note, and for why a build was not reused."""

from collections.abc import Iterable
from typing import TypeVar

from app.model.report import BuildReport, Summary
from workers.model.conditions import Factor
from workers.model.diagnosis import Bisection, Diagnosis, Reduction, Replay
from workers.model.notes import DiagnosisStage, Note, NoteKind, NotReused, ReuseObstacle
from workers.model.results import BuildResult

Noted = TypeVar("Noted", Diagnosis, Replay, Bisection, Reduction)

_SENTENCES = {
    # Of a build.
    NoteKind.VARIATION_NOT_APPLIED: "The variation `{subject}` was not applied: {reason}.",
    NoteKind.SAME_PROCESS_NOT_APPLIED: (
        "`same_process` was not applied to {subject}, which is not a library."
    ),
    NoteKind.ROOT_MOVED: "The sources could not be shown at their real path: {reason}.",
    NoteKind.NOT_WATCHED: (
        "What a build read could not be watched, since {reason}. Its runs are never reused."
    ),
    NoteKind.RUNS_STOPPED: "Runs that a limit or a signal from outside stopped are not counted.",
    NoteKind.EXTRA_RUNS_LOST: "Extra runs were lost. {reason}.",
    NoteKind.RECORDED_INPUT_CHANGED: (
        "The recorded run is not counted, since {subject} has changed since then."
    ),
    NoteKind.RECORDED_TOOLCHAIN_DIFFERS: (
        "The recorded run is not counted, since it may have had another {subject}."
    ),
    NoteKind.RECORDED_RUN_DIFFERS: (
        "The repeats agree with each other, and not with the recorded run. The output depends on "
        "something that your build had and the sandbox does not."
    ),
    NoteKind.CONTRADICTION_NOT_COMPARED: "The two outputs could not be compared. {reason}.",
    NoteKind.FINDINGS_FROM_OTHER_RUNS: (
        "The findings about {subject} are from {runs}, where it differs more."
    ),
    NoteKind.ONLY_PDB_DIFFERS: "Only the PDB differs: the file that ships is identical.",
    NoteKind.HEADER_DATE_IGNORED: (
        "The precompiled header {subject} differs only in a date, and all that uses it agrees."
    ),
    NoteKind.OUTPUTS_NOT_KEPT: "Some files could not be stored: {reason}.",
    NoteKind.NOT_LINTED: "{subject} could not be linted: it is unreadable, or beyond the limits.",
    NoteKind.OPTIONS_DROPPED: "Options that only write a depfile or a log were dropped: {subject}.",
    NoteKind.EXECUTABLE_OPTIONS_DROPPED: (
        "Options on which only the executable acts were dropped: {subject}."
    ),
    NoteKind.OPTIONAL_OUTPUT_ABSENT: "The compiler wrote no `{subject}` output, as it need not.",
    NoteKind.OUTPUTS_IGNORED: "Files that match `{subject}` in `ignore_outputs` were not compared.",
    NoteKind.MEASUREMENTS_NOT_COMPARED: (
        "Files in which a run measures itself, as with -ftime-trace, were not compared."
    ),
    NoteKind.DEPFILES_NOT_COMPARED: "Depfiles, logs and Python's caches were not compared.",
    NoteKind.TEMPORARY_FILES_NOT_COMPARED: (
        "Files left in the folder for temporary files were not compared."
    ),
    NoteKind.INTERMEDIATES_NOT_COMPARED: (
        "Files that only a later step reads, and that were not shipped, were not compared."
    ),
    NoteKind.LIST_CUT: "Only the first {numbers} of the files that were not compared are listed.",
    # Of a diagnosis.
    NoteKind.DOES_NOT_VARY: "Only a build that differs from itself is diagnosed.",
    NoteKind.NO_TIME_LEFT: "No time was left for a diagnosis.",
    NoteKind.TURN_TOO_LATE: "The job's time for diagnosis ran out before this build's turn.",
    NoteKind.DIAGNOSIS_FAILED: "The build could not be diagnosed: {message}",
    NoteKind.DIAGNOSIS_LOST: "{message}",
    NoteKind.STAGE_TIMED_OUT: "{label}: time ran out. Raise `diagnosis_seconds`.",
    NoteKind.STAGE_FAILED: "{label}. {message}",
    NoteKind.REPEATS_TIMED_OUT: "Not every factor was tried: raise --diagnosis-seconds.",
    NoteKind.FACTOR_NOT_TRIED: "The effect of {label} was not tried: {reason}.",
    NoteKind.DID_NOT_RECUR: (
        "The difference did not come back in {numbers} runs on this machine: it is rare, needs "
        "several factors at once, or lies between machines."
    ),
    NoteKind.ONLY_RECORDED_RUN_DIFFERS: (
        "Its output stays the same here whatever is varied. In the recorded build it may have read "
        "a variable, a pipe or the network, or the fault is rare."
    ),
    NoteKind.DIFFERS_WHEN_PINNED: (
        "It differs even with the heap and the system's random numbers pinned: look for threads, or"
        " a program that reads /dev/urandom."
    ),
    NoteKind.WORDS_VARY: "Its own words or variables differ between the runs{holding}.",
    NoteKind.HEAP_NOT_PINNED: (
        "This sandbox cannot turn ASLR off, so `replay` repeats the build until it differs. Heap "
        "layout is blamed because all else was pinned; threads would look the same."
    ),
    NoteKind.SEEDS_AGREE: (
        "All of {numbers} heap seeds agreed, so `replay` repeats the build until it differs."
    ),
    NoteKind.SEEDS_DO_NOT_REPEAT: (
        "Seeds do not repeat on this system, so `replay` repeats the build until it differs. Heap "
        "layout is the likely cause; threads or random numbers would look the same."
    ),
    NoteKind.NO_DUMPS: "No pass can be named: {subject} prints no dumps.",
    NoteKind.BEFORE_ANY_PASS: (
        "The runs differ before any pass: the cause is in the front end or its input."
    ),
    NoteKind.IN_FIRST_PASS: "That is the first pass, so the cause may lie before it.",
    NoteKind.AFTER_ALL_PASSES: (
        "The runs differ after none of the passes: the difference arises as the output is written, "
        "or in something that dumps do not show."
    ),
    # Of a replay.
    NoteKind.OTHER_TOOLCHAINS: "The bundle was made with other files: {names}.",
    NoteKind.SEEDS_NOT_APPLIED: "This sandbox cannot turn ASLR off, so seeds do not repeat here.",
    NoteKind.OTHER_HEAPS: (
        "The sandbox, Python or shaderaudit is not the bundle's, so seeds give other heaps."
    ),
    # Of a bisection.
    NoteKind.NO_TOOLCHAIN_VARIES: "The bundle's fault showed with none of these toolchains.",
    NoteKind.EVERY_TOOLCHAIN_VARIES: (
        "The build differs from itself with every toolchain that compiles it."
    ),
    NoteKind.ALL_TOOLCHAINS_AGREE: "Every toolchain that compiles the build gives the same output.",
    NoteKind.BOUNDARY_UNCERTAIN: "It may change at {names}, which could not compile the build.",
    NoteKind.ANOTHER_BOUNDARY: "It also changes between {pair}.",
    # Of a reduction.
    NoteKind.SEARCH_UNFINISHED: (
        "The search was stopped before its end, so a smaller input may exist."
    ),
    NoteKind.BINARY_FILES_KEPT: "Only text is reduced, so {names} stayed whole.",
    NoteKind.PROBLEM_LOST: "The problem showed during the search, but in none of the fresh runs.",
    NoteKind.PASS_NOT_ISOLATED: "The pass was not tried alone. {message}",
    NoteKind.NO_PASS_RUNNER: (
        "It was not run alone, since there is no {subject} beside the compiler."
    ),
    NoteKind.PASS_RUNNER_FAILED: "{subject} could not run it alone.",
    NoteKind.PASS_STEADY_ALONE: (
        "Run alone on this IR, it gave one output in {numbers} runs. It may need what earlier "
        "passes leave outside the IR, such as the order of uses."
    ),
}
_LABELS: dict[str, str] = {
    DiagnosisStage.FACTORS: "Not every factor was tried",
    DiagnosisStage.SEEDS: "No seeds were found",
    DiagnosisStage.COMPARISON: "The bundle's outputs were not compared",
    DiagnosisStage.PASS: "No pass was named",
    DiagnosisStage.BUNDLE: "No bundle was made",
    **{factor: factor.label for factor in Factor},
}
"""What stands for a subject in the sentences that have `{label}`."""
_TELLING = (
    NoteKind.ROOT_MOVED,
    NoteKind.RECORDED_RUN_DIFFERS,
    NoteKind.CONTRADICTION_NOT_COMPARED,
    NoteKind.ONLY_PDB_DIFFERS,
)
_OBSTACLES = {
    ReuseObstacle.NEW: "no earlier job ran this command with these options",
    ReuseObstacle.SOURCE_CHANGED: "{path} has changed",
    ReuseObstacle.MACHINE_CHANGED: (
        "its toolchain, the sandbox or a file outside the source root has changed"
    ),
    ReuseObstacle.ROOT_MOVED: "the checkout is at another path, which may reach its output",
    ReuseObstacle.TOO_FEW_RUNS: "this job asks for more than the earlier runs give",
    ReuseObstacle.NOT_WATCHED: "not all that it reads is known",
}
_MORE_NOTES = "The builds have more notes than these: the JSON report gives each build's own."


def sentence(note: Note) -> str:
    numbers = " and ".join(map(str, note.numbers))
    commands = " and ".join(f"`{name}`" for name in note.names)
    return _SENTENCES[note.kind].format(
        subject=note.subject,
        label=_LABELS.get(note.subject, note.subject),
        message=note.reason,
        names=", ".join(note.names),
        pair=" and ".join(note.names),
        holding=f": they hold the output of {commands}" if commands else "",
        reason=note.reason.removesuffix("."),
        numbers=numbers,
        runs=f"runs {numbers}" if numbers else "other runs",
    )


def of(found: Noted) -> list[str]:
    """Gives the notes of a diagnosis, a replay, a bisection or a reduction."""
    return _joined(found.notes, found.note_facts)


def of_build(build: BuildResult, *, brief: bool = False) -> list[str]:
    """If it is `brief`, it keeps only the notes that help to understand a difference."""
    minor = {sentence(note) for note in build.note_facts if brief and note.kind not in _TELLING}
    return [each for each in _joined(build.notes, build.note_facts) if each not in minor]


def of_job(summary: Summary) -> list[str]:
    cut = [_MORE_NOTES] * summary.has_more_notes
    if summary.unlisted_lints:
        listed, found = len(summary.lints), len(summary.lints) + summary.unlisted_lints
        cut.append(f"Only the first {listed:,} of {found:,} lints are listed.")
    return [
        *dict.fromkeys([*_joined(summary.notes, [*summary.not_applied, *summary.note_facts]), *cut])
    ]


def worded(found: Noted) -> Noted:
    """Gives it as JSON shows it, with a sentence in `notes` for each of its facts."""
    return found.model_copy(update={"notes": of(found)})


def worded_build(build: BuildReport) -> BuildReport:
    """Does the same for a build and its diagnosis."""
    if not (build.note_facts or build.diagnosis):
        return build
    diagnosis = build.diagnosis and worded(build.diagnosis)
    return build.model_copy(update={"notes": of_build(build), "diagnosis": diagnosis})


def worded_summary(summary: Summary) -> Summary:
    """Does the same for a summary and the diagnosis of each of its problems."""
    problems = [
        each.model_copy(update={"diagnosis": worded(each.diagnosis)}) if each.diagnosis else each
        for each in summary.problems
    ]
    return summary.model_copy(update={"notes": of_job(summary), "problems": problems})


def why_not_reused(why: NotReused) -> str:
    return _OBSTACLES[why.obstacle].format(path=why.path or "a file that it reads")


def _joined(sentences: Iterable[str], facts: Iterable[Note]) -> list[str]:
    """A report that was read back from JSON has each note in both forms."""
    return [*dict.fromkeys([*sentences, *map(sentence, facts)])]
