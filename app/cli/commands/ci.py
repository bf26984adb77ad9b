"""`shaderaudit ci`: chooses and runs the audit that suits a CI run.

`action.yml` and `gitlab-ci.yml` only install shaderaudit, carry a folder from run to run, and call
this.
"""

import os
import shlex
import shutil
from argparse import Namespace
from importlib import import_module
from pathlib import Path

from app.cli.commands import make_parser
from app.cli.exits import PASSED, TROUBLE, TroubleError
from app.cli.parsing import CommandParser, one_of
from app.client.ci import Occasion, occasion
from app.client.evidence_folder import drop_files
from app.reports.forms import FORMS, Format, markdown
from app.reports.terminal import say

_AUDITS = ("check", "rebuild")
_WRITTEN = (Format.JSON, Format.MARKDOWN, Format.HTML, Format.JUNIT, Format.SARIF)


def configure(parser: CommandParser) -> None:
    parser.runs(ci).take_command()
    parser.usage = "%(prog)s [OPTION...] -- COMMAND..."
    add = parser.add_argument
    add("--on", **one_of(Occasion), help="The kind of run; by default, from GitHub or GitLab.")
    add(
        "--folder",
        type=Path,
        default=Path(".shaderaudit"),
        help="Holds `cache`, to be kept between runs, and `reports`; .shaderaudit by default.",
    )
    add("--bundles", action="store_true", help="Also save what differs, with its sources, there.")
    add(
        "--options",
        default="",
        metavar="TEXT",
        help="Options for check and rebuild, quoted as in a shell. Each gets those that it has.",
    )


def ci(given: Namespace) -> int:
    """Audit a build in CI: record and check a change, and rebuild a tag or a scheduled run."""
    if not given.command:
        raise TroubleError("put the build's command after `--`, as in: ci -- make")
    on = given.on or occasion(os.environ)
    gate = _Gate(given)
    try:
        # `rebuild` comes first, since it needs a folder in which nothing has been built.
        status = gate.rebuild() if on in (Occasion.NIGHTLY, Occasion.RELEASE) else PASSED
        if on is not Occasion.RELEASE:
            status = max(status, gate.check(sets_baseline=on is not Occasion.CHANGE))
    except TroubleError as error:
        blocks = [markdown.title("Could not audit", passed=False), markdown.plain(str(error))]
        _tell_github("GITHUB_STEP_SUMMARY", "".join(markdown.document(blocks)))
        raise
    return status


class _Gate:
    """Runs shaderaudit's own commands on one build, with its files in one folder."""

    def __init__(self, given: Namespace) -> None:
        self._command, self._options = given.command, _sorted_out(given.options)
        self._saves: bool = given.bundles
        folder: Path = given.folder.absolute()
        self._cache, self._reports = folder / "cache", folder / "reports"
        self._recording = folder / "recording.json"
        # An earlier run's file must never pass for this one's.
        self._recording.unlink(missing_ok=True)
        for name in _AUDITS:
            for form in _WRITTEN:
                self._report(name, form).unlink(missing_ok=True)

    def rebuild(self) -> int:
        return self._audit("rebuild", [], ["--", *self._command])

    def check(self, *, sets_baseline: bool) -> int:
        if status := _run("record", "-o", str(self._recording), "--", *self._command):
            raise TroubleError(f"the build ended with status {status}, so nothing was audited")
        if not self._recording.exists():
            raise TroubleError("the build made nothing: it must run in a clean checkout")
        baseline = self._cache / "baseline.json"
        ours = ["--evidence", str(self._cache / "evidence")]
        if baseline.exists():
            ours += ["--baseline", str(baseline)]
        else:
            say("There is no baseline yet, so every problem counts as new.")
        try:
            status = self._audit("check", ours, [str(self._recording)])
        finally:
            # The kept outputs and bundles hold sources, and CI may upload the cache after any run.
            if not self._saves and (evidence := self._cache / "evidence").exists():
                drop_files(evidence)
        if sets_baseline and status != TROUBLE:
            shutil.copyfile(self._report("check", Format.JSON), baseline)
            _tell_github("GITHUB_OUTPUT", "keep=true\n")
        return status

    def _audit(self, name: str, ours: list[str], subject: list[str]) -> int:
        """The user's options come after ours, and so take their place."""
        reports = [f"--report={self._report(name, form)}" for form in _WRITTEN]
        reports += [f"--save={self._reports / name}"] * self._saves
        status = _run(name, *ours, *reports, *self._options[name], *subject)
        if (summary := self._report(name, Format.MARKDOWN)).exists():
            _tell_github("GITHUB_STEP_SUMMARY", summary.read_text("utf-8"))
        return status

    def _report(self, name: str, form: Format) -> Path:
        return self._reports / f"{name}{FORMS[form].suffix}"


def _run(*words: str) -> int:
    say(f"Running shaderaudit {words[0]}")
    given = make_parser(words[:1]).parse_args(words)
    return int(given.run(given) or PASSED)


def _sorted_out(text: str) -> dict[str, list[str]]:
    """Gives `check` and `rebuild` each the options that it has. A mistake shows before any work."""
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise TroubleError(f"--options: {str(error).lower()}") from error
    parsers = {name: CommandParser(prog="shaderaudit ci --options") for name in _AUDITS}
    for name, parser in parsers.items():
        import_module(f"{__package__}.{name}").configure(parser)
    found: dict[str, list[str]] = {name: [] for name in _AUDITS}
    for word in words:
        option, equals, _ = word.partition("=")
        known = {name: each._option_string_actions.get(option) for name, each in parsers.items()}
        takers = {name: action for name, action in known.items() if action}
        if not takers:
            raise TroubleError(f"--options: {word} is no option of check or rebuild")
        takes_value = not equals and any(action.nargs is None for action in takers.values())
        value = [next(words, "")] if takes_value else []
        for name in takers:
            found[name] += [word, *value]
    for name, parser in parsers.items():
        parser.parse_args(found[name])
    return found


def _tell_github(variable: str, text: str) -> None:
    """Adds to one of the files through which a step speaks to GitHub Actions."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)
