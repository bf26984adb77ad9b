"""Realistic results and reports, made from the recorded pairs by the real comparison and tally."""

import hashlib
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import count
from types import SimpleNamespace

import bitcode
from app.history.baseline import entry_of, narrowed
from app.inputs.spec.document import JobOptions
from app.job import outcomes, tally
from app.job.plan import BuildTask
from app.model.baseline import Baseline
from app.model.report import JobState, Report
from app.policy import Policy
from tests.support.tools import PAIRS
from workers.audit.problem import fingerprint
from workers.compilers.known_faults import resembles
from workers.model.conditions import Factor
from workers.model.diagnosis import Diagnosis
from workers.model.results import BuildResult, Output, Run, RunComparison, ToolchainId, Variant

NOW = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
JOB = "5d41402abc4b2a76b9719d911017c592"
SERVER = "https://audit.example.com"
HOSTILE = (
    "<script>alert(1)</script> <!channel> @here [x](https://evil.example) ``` *b* | ]]> &amp;"
    " \x1b[31m\x07\x01\uffff\u202e ##[error]x ##vso[task.complete]\r\n::error::forged\n# é😀"
)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


DXC = ToolchainId(name="dxc", version="1.8.0.4597", digest=digest("dxc"))
DIAGNOSIS = Diagnosis(
    state="done",
    factors=["heap"],
    first_pass="Lower static global into Alloca",
    excerpt=['-!41 = !DILocalVariable(name: "global.kFloor")', "+!41 = !DILocation(line: 5)"],
    remedies=["-Qstrip_debug with -Fd steadies the shader, but not its PDB."],
    seeds=[1, 4],
    bundle=digest("bundle"),
)


def reproducible(name, runs=2, **fields):
    return _result(name, "reproducible", [_run(name) for _ in range(runs)], fields)


def differing(name, pair="dxil-debug-permuted", **fields):
    """A nondeterministic build."""
    comparison = compared(pair)
    found = {
        "comparison": comparison,
        "problem": fingerprint(comparison),
        # A problem with an id of the test's own is a fault of its own too.
        "known": [] if "problem" in fields else list(resembles(comparison)),
    }
    return _result(name, "nondeterministic", [_run(name), _run(f"{name} b")], found | fields)


def different(name, pair="dxil-constant-changed", **fields):
    """A build that `against` changes."""
    sides = [_run(f"{name} {side}", side=side) for side in "aabb"]
    found = {
        "comparison": replace(compared(pair), runs=(1, 3)),
        "problem": fingerprint(compared(pair), against=True),
        "commands_b": [[*_command(name), "-DWHITE=8"]],
    }
    return _result(name, "different", sides, found | fields)


def failed(name, log=None, **fields):
    log = (
        log or f"{name}:3:12: error: use of undeclared identifier 'uv'\n  return uv;\n         ^\n"
    )
    runs = [_run(name, status="failed", digest=None, outputs=[], log=log) for _ in range(2)]
    return _result(name, "failed", runs, {"debug_info": False} | fields)


def hostile(name=HOSTILE, text=HOSTILE, **fields):
    """A nondeterministic build with markup and controls wherever a user or a file can put text."""
    finding = bitcode.Finding(
        bitcode.Kind.CHANGED,
        bitcode.Impact.CODE,
        "ILDB",
        "STRING",
        1,
        text,
        output="object",
        names=(text,),
        functions=(text,),
        locations=(bitcode.Location(text, 1, text),),
        rows=(bitcode.Row(text, text + "2"),),
    )
    second = replace(finding, summary="::stop-commands::x")
    parts = (bitcode.Part("ILDB", bitcode.PartStatus.DIFFERENT, 10, 10, "object"),)
    comparison = RunComparison(False, finding.impact, parts, (finding, second), (1, 2))
    found = {
        "comparison": comparison,
        "problem": f"n1-code-{digest(text)[:10]}",
        "known": [],
        "notes": [text],
    }
    return differing(name, **found | fields)


@cache
def compared(pair):
    a, b = (next((PAIRS / pair).glob(f"{side}.*")).read_bytes() for side in "ab")
    found = bitcode.merge([("object", bitcode.compare(a, b))])
    return RunComparison(found.identical, found.impact, found.parts, found.findings, (1, 2))


def report_of(
    results, *, policy=None, options=None, lints=(), diagnosis=None, served=False, **fields
):
    """A finished job's report; `fields` are set on its summary, such as another `state`."""
    options = JobOptions(policy=Policy.model_validate(policy or {}), **options or {})
    summary = tally.start(options, len(results), NOW)
    before = {build.name: build for build in options.baseline.builds} if options.baseline else {}
    job = SimpleNamespace(
        options=options,
        summary=summary,
        report=lambda number: None,
        baseline=lambda number: before.get(results[number - 1].name),
    )
    tasks = (BuildTask(number, ()) for number in count(1))
    builds = list(outcomes.record_results(job, zip(tasks, results, strict=False)).reports)
    if fields.get("state", JobState.DONE) is JobState.DONE:
        tally.finish(summary, lints, NOW)
    for problem in summary.problems if diagnosis else ():
        if problem.verdict == "nondeterministic" and problem.waived < problem.count:
            number = problem.examples[0].number
            builds[number - 1].diagnosis = diagnosis
            tally.add_diagnosis(summary, number, diagnosis)
    if served:
        fields = {"id": JOB, "project": "engine", "url": f"{SERVER}/jobs/{JOB}"} | fields
    return Report(summary.model_copy(update=fields), lambda: iter(builds))


def baseline_of(before, after, **options):
    """What an earlier job's results come to, as the baseline of a job with the later ones."""
    builds = [*map(entry_of, report_of(before, **options).builds())]
    return narrowed(Baseline(source="main", builds=builds), (result.name for result in after))


def one_fault_told_three_ways(**fields):
    """A report of DXC PR 8899 in each of its looks. Only a diagnosis recognises the second."""
    looks = ["dxil-debug-permuted"] * 2 + ["dxil-location-scope"] + ["use-list-order"] * 2
    results = [differing(f"s{number}.hlsl", pair) for number, pair in enumerate(looks)]
    for weak in results[3:]:  # This pair is from clang, and stands in for a shader's.
        weak.known = [replace(results[0].known[0], tentative=True)]
    report = report_of(results, **fields)
    found = {"factors": ["heap"], "first_pass": "static-global-to-alloca"}
    known = resembles(results[2].comparison, [Factor.HEAP], found["first_pass"])
    tally.add_diagnosis(report.summary, 3, Diagnosis(state="done", known=known, **found))
    return report


def _command(name):
    return ["dxc", "-T", "cs_6_0", "-Zi", "-Qembed_debug", name, "-Fo", "out.dxil"]


def _run(content, **fields):
    output = Output(
        role="object", path="out.dxil", digest=digest(content), size=4096, label="object"
    )
    made = {"status": "ok", "digest": digest(output.digest), "outputs": [output]} | fields
    return Run(**made, seconds=0.02, sandbox="bubblewrap", host="ci-3", toolchain_digest=DXC.digest)


def _result(name, verdict, runs, fields):
    counts = Counter(run.digest for run in runs if run.digest)
    made = {
        "name": name,
        "verdict": verdict,
        "commands": [_command(name)],
        "toolchains": [DXC],
        "platform": "Linux x86_64",
        "debug_info": True,
        "runs": runs,
        "variants": [Variant(digest=each, count=times) for each, times in counts.items()],
    }
    return BuildResult(**made | fields)
