"""Takes runs that were made elsewhere, such as those of a whole build, to a difference."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workers.audit.difference import with_source_lines, worst_difference
from workers.audit.parser import Parser
from workers.audit.problem import fingerprint
from workers.audit.runner import Attempt
from workers.audit.shipped import Rebuild, ShippedCheck
from workers.compilers.known_faults import resembles
from workers.executors.spool import SpooledFile
from workers.model.request import SOURCE_ROOT
from workers.model.results import BuildResult, Difference, Output, Run, RunStatus, digest_of_outputs
from workers.model.roles import Role


def finished_run(
    files: Mapping[str, tuple[str, int]], final: Collection[str], *, sandbox: str, host: str
) -> Run:
    """Describes a run that left these files, given each one's SHA-256 and size by its path."""
    outputs = [
        Output(
            role=Role.OTHER, path=path, digest=digest, size=size, label=path, final=path in final
        )
        for path, (digest, size) in sorted(files.items())
    ]
    return Run(
        status=RunStatus.OK,
        digest=digest_of_outputs(outputs),
        outputs=outputs,
        sandbox=sandbox,
        host=host,
        toolchain_digest="",
    )


def compare_files(
    a: Mapping[str, Path],
    b: Mapping[str, Path],
    parser: Parser,
    artifacts: Path,
    *,
    sources: Path | None = None,
    directory: str = ".",
    root: str = SOURCE_ROOT,
) -> Difference:
    """Explains how the files of runs 1 and 2 differ, and leaves them all in `artifacts`.

    Each run gives where its files are now, by the paths at which it wrote them. Findings quote the
    `sources`, which the command saw at `root` while it ran in `directory`.
    """
    with _opened(a) as first, _opened(b) as second:
        found = worst_difference({1: first, 2: second}, parser, artifacts).comparison
    found = with_source_lines(found, sources, directory, root) if sources else found
    return Difference(problem=fingerprint(found), comparison=found, known=[*resembles(found)])


def compare_with_shipped(
    result: BuildResult,
    files: Mapping[str, Path],
    shipped: Path,
    parser: Parser,
    artifacts: Path,
    *,
    sources: Path,
) -> None:
    """Adds to a result how the final `files` of its first run differ from those that ship.

    The folder `shipped` is one that `app.inputs.shipped.gather_shipped` has filled.
    """
    rebuild = Rebuild(sources, result.directory, result.root or SOURCE_ROOT, final=files)
    with _opened(files) as ours:
        attempt = Attempt(result.runs[0], ours.files)
        ShippedCheck(rebuild, shipped, parser, artifacts).judge(result, attempt)


@contextmanager
def _opened(files: Mapping[str, Path]) -> Iterator[Attempt]:
    with ExitStack() as stack:
        held = {n: SpooledFile.of(stack.enter_context(p.open("rb"))) for n, p in files.items()}
        described = {name: (file.digest, file.size) for name, file in held.items()}
        yield Attempt(finished_run(described, files, sandbox="", host=""), held)
