"""Holds what `check`, `submit` and `rebuild` all do before and after the audit itself."""

import os
import shlex
import signal
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from app.cli.exits import DIFFERENT, PASSED, TROUBLE, InterruptError, TroubleError
from app.cli.job_options import SPEC_KEYS
from app.client import outputs
from app.client.outputs import Fetch, ReportSpool, report_file, save_artifacts, write_reports
from app.client.policy import GivenPolicy, is_baseline_file, read_baseline, with_baseline_file
from app.inputs.catalog import Catalog
from app.inputs.job import Job, Overrides, make_job
from app.inputs.reading import MANIFEST, InputOptions
from app.inputs.spec.document import JobOptions
from app.inputs.spec.parse import validate
from app.inputs.subsets import Subset
from app.model.report import JobState, Report, Summary
from app.reports.forms import Format
from app.reports.terminal import Line, Style, print_json, print_lines, say, warn
from bitcode.wording import counted
from workers.commands.words import split
from workers.model.conditions import Variation
from workers.model.request import Against
from workers.scratch import ScratchFolder


@contextmanager
def workspace(stop: threading.Event) -> Iterator[Path]:
    """Makes a scratch folder that is removed even on Ctrl-C, or when CI cancels the job."""

    def interrupt(number: int, frame: object) -> None:
        if not stop.is_set():
            stop.set()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        with ScratchFolder() as scratch:
            yield scratch.path
    except KeyboardInterrupt:
        raise InterruptError("interrupted") from None


@contextmanager
def report_workspace(stop: threading.Event) -> Iterator[tuple[Path, ReportSpool]]:
    """Makes a `workspace`, and in it a spool for the reports of a job's builds."""
    with workspace(stop) as scratch, (scratch / "builds").open("w+b") as file:
        yield scratch, ReportSpool(file)


def prepare(
    arguments: Namespace, catalog: Catalog, *, is_local: bool, keys: Mapping[str, object]
) -> Job:
    """Reads the job. With --dry-run, it lists the job and exits."""
    policy = GivenPolicy.read(arguments.policy, arguments.fail_on, arguments.skip)
    job = make_job(
        _input_options(arguments, catalog),
        _overrides(arguments, keys, policy.policy.skip),
        is_local=is_local,
    )
    is_manifest = not arguments.command and all(
        path.suffix.lower() == ".toml" or (path / MANIFEST).is_file() for path in arguments.inputs
    )
    job = replace(job, options=policy.over(job.options, is_manifest=is_manifest))
    if arguments.baseline and (is_local or is_baseline_file(arguments.baseline)):
        job = with_baseline_file(job, arguments.baseline)
    for note in job.notes:
        say(note)
    for warning in job.warnings:
        warn(warning)
    if arguments.dry_run:
        _print_dry_run(job, arguments.format)
        raise SystemExit(TROUBLE if job.options.skipped_too_much else PASSED)
    prepare_outputs(arguments, job.shipped_root, is_local=is_local)
    if arguments.key:
        outputs.refuse_key_among(job.selection, arguments.key)
    return job


def options_alone(arguments: Namespace) -> JobOptions:
    """Reads what `add_audit_options` declares, for a job that has no input file."""
    keys = _spec_keys(arguments) | {"ignore_outputs": arguments.ignore_output}
    # A spec must have a build, and only a spec's errors are worded for users.
    options = validate({**keys, "builds": [{"command": arguments.command}]}).options()
    policy = GivenPolicy.read(arguments.policy, arguments.fail_on, arguments.skip)
    options = policy.over(options, is_manifest=False)
    if arguments.baseline:
        options.baseline = read_baseline(arguments.baseline)
    return options


def prepare_outputs(arguments: Namespace, shipped_root: Path | None, *, is_local: bool) -> None:
    """Fails now, rather than after an hour's audit, if `conclude` could not write its files."""
    for written in arguments.report:
        report_file(written)
    for folder in filter(None, [arguments.save, arguments.save_outputs]):
        folder.mkdir(parents=True, exist_ok=True)
    if arguments.save_outputs and arguments.save_outputs.resolve() == shipped_root:
        raise TroubleError("--save-outputs would write over the shipped files: choose another")
    arguments.attestation = outputs.request_attestation(
        arguments.attest, arguments.key, has_service=not is_local
    )


def conclude(
    arguments: Namespace,
    report: Report,
    fetch: Fetch,
    fetch_attestation: Callable[[Path], None] | None = None,
) -> int:
    """Writes the reports, the saved files and the attestation, and gives the exit status."""
    report.summary.saved_in = arguments.save
    files = [*map(report_file, arguments.report)]
    write_reports(report, arguments.format, files, verbose=arguments.verbose)
    if arguments.save:
        save_artifacts(report, arguments.save, fetch)
    if arguments.attestation:
        outputs.write_attestation(report, arguments.attestation, fetch_attestation)
    if arguments.save_outputs:
        outputs.save_outputs(report, arguments.save_outputs, fetch)
    return exit_status(report.summary)


def exit_status(summary: Summary) -> int:
    if summary.state is not JobState.DONE:
        return TROUBLE
    return TROUBLE if summary.in_trouble else PASSED if summary.passed else DIFFERENT


def variations(given: list[str]) -> list[str]:
    """Reads the values of `--vary`. The spec checks the names."""
    words = " ".join(given).replace(",", " ").split()
    return list({name: None for word in words for name in (Variation if word == "all" else [word])})


def _input_options(arguments: Namespace, catalog: Catalog) -> InputOptions:
    inputs: list[Path] = arguments.inputs
    if inputs and arguments.command:
        raise TroubleError("give one input file, or one command after `--`")
    chosen = {"Configuration": arguments.configuration, "Platform": arguments.platform}
    return InputOptions(
        files=inputs,
        command=arguments.command,
        root=arguments.root,
        directory=arguments.directory,
        recorded_root=arguments.recorded_root,
        shader_model=arguments.shader_model,
        defines=arguments.define,
        spirv="-spirv" in _words(arguments.flags),
        properties=dict(arguments.property) | {k: v for k, v in chosen.items() if v},
        multiply=bool(arguments.multiply),
        catalog=catalog,
    )


def _spec_keys(arguments: Namespace) -> dict[str, object]:
    given = vars(arguments)
    keys = {key: given[key] for key in SPEC_KEYS if given.get(key) is not None}
    keys |= {key: value for key in ("branch", "commit") if (value := getattr(arguments, key))}
    if vary := variations(arguments.vary):
        keys["vary"] = vary
    if arguments.shipped_root:
        keys["against_shipped"] = True
    if arguments.save_outputs:
        keys["keep_outputs"] = True
    return keys


def _overrides(arguments: Namespace, own_keys: Mapping[str, object], skip: list[str]) -> Overrides:
    against = Against(
        toolchain=program_here(arguments.against_toolchain), flags=_words(arguments.against_flags)
    )
    return Overrides(
        keys={**_spec_keys(arguments), **own_keys},
        flags=_words(arguments.flags),
        include_dirs=arguments.include,
        toolchain=program_here(arguments.toolchain),
        against=against if against.toolchain or against.flags else None,
        upload=arguments.upload,
        exclude=arguments.exclude,
        ignore_outputs=arguments.ignore_output,
        shipped_root=arguments.shipped_root,
        skip=skip,
        env=dict(arguments.env),
        subset=Subset(arguments.only, arguments.sample, arguments.seed, arguments.shard),
    )


def program_here(word: str | None) -> str | None:
    """Makes a compiler's path absolute, since an option's is not from each build's directory."""
    return Path(word).absolute().as_posix() if word and "/" in word.replace(os.sep, "/") else word


def _words(texts: list[str]) -> tuple[str, ...]:
    return tuple(word for text in texts for word in split(text))


def _print_dry_run(job: Job, form: Format) -> None:
    if form is not Format.JSON:
        print_lines(_listing(job))
        return
    builds = [build.model_dump() for build in job.builds]
    files = {"files": job.selection.files, "shipped": [*job.shipped]}
    omitted = job.options.model_dump(include={"skipped", "skipped_count", "left_out"})
    print_json({"builds": builds, **files, **omitted})


def _listing(job: Job) -> Iterator[Line]:
    left_out = f", and {job.options.left_out:,} left out" * bool(job.options.left_out)
    yield Line((counted(len(job.builds), "build") + left_out, Style.BOLD))
    for build in job.builds:
        yield Line(build.name, indent=2)
        enter = f"cd {shlex.quote(build.directory)} && " * (build.directory != ".")
        enter += "".join(f"{name}={shlex.quote(value)} " for name, value in build.env.items())
        yield from (Line((enter + shlex.join(s), Style.DIM), indent=4) for s in build.steps)
    if job.options.skipped_count:
        yield Line((counted(job.options.skipped_count, "skipped command"), Style.BOLD))
    for skipped in job.options.skipped:
        yield Line(skipped.command, indent=2)
        yield Line((skipped.reason, Style.DIM), indent=4)
    yield Line((job.selection.describe(), Style.BOLD))
    yield from (Line(path, indent=2) for path in job.selection.files)
    if job.options.against_shipped:
        yield Line((counted(len(job.shipped), "shipped file"), Style.BOLD))
        yield from (Line(path, indent=2) for path in job.shipped)
