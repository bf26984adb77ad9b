"""Finds the words for an audit's notes, and for why a build was not reused."""

from collections.abc import Iterable

from app.model.report import BuildReport, Summary
from workers.model.notes import Note, NoteKind, NotReused, ReuseObstacle
from workers.model.results import BuildResult

_SENTENCES = {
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
}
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
    return _SENTENCES.get(note.kind, "{subject}: {reason}.").format(
        subject=note.subject,
        reason=note.reason.removesuffix("."),
        numbers=numbers,
        runs=f"runs {numbers}" if numbers else "other runs",
    )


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


def worded_build(build: BuildReport) -> BuildReport:
    """Gives the build as JSON shows it, with a sentence in `notes` for each of its facts."""
    return build.model_copy(update={"notes": of_build(build)}) if build.note_facts else build


def worded_summary(summary: Summary) -> Summary:
    """Does for a summary what `worded_build` does for a build."""
    return summary.model_copy(update={"notes": of_job(summary)})


def why_not_reused(why: NotReused) -> str:
    return _OBSTACLES[why.obstacle].format(path=why.path or "a file that it reads")


def _joined(sentences: Iterable[str], facts: Iterable[Note]) -> list[str]:
    """A report that was read back from JSON has each note in both forms."""
    return [*dict.fromkeys([*sentences, *map(sentence, facts)])]
