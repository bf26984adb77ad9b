import html
import io
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from app.client import local, policy
from app.client.outputs import ReportSpool
from app.client.progress import Progress
from app.history.baseline import entry_of, standing_of
from app.inputs.spec.document import JobOptions
from app.model.baseline import Baseline
from app.reports.forms import FORMS, Format
from bitcode.inspection import Lint
from tests.support.reports import different, differing, failed, report_of, reproducible
from workers.errors import TroubleError
from workers.model.request import Build


def in_output(result, output):
    findings = tuple(replace(f, output=output) for f in result.comparison.findings)
    return result.model_copy(update={"comparison": replace(result.comparison, findings=findings)})


def reported(result):
    return next(report_of([result]).builds())


def unlike_its_recording(result):
    result.runs[0].recorded = True
    result.runs.append(result.runs[1])
    return result


def under(result, condition):
    result.runs[1].conditions = [condition]
    return result


@pytest.mark.parametrize(
    ("before", "after", "standing"),
    [
        (None, differing("a"), "new"),
        (None, reproducible("a"), None),
        (reproducible("a", inputs="1"), differing("a", inputs="2"), "new"),
        (reproducible("a"), differing("a"), "new"),
        (reproducible("a", inputs="1"), differing("a", inputs="1"), "missed"),
        (reproducible("a", inputs="1"), unlike_its_recording(differing("a", inputs="1")), "new"),
        (reproducible("a", inputs="1"), different("a", inputs="1"), "new"),
        (reproducible("a", inputs="1"), reproducible("a", inputs="1"), "unchanged"),
        (differing("a", inputs="1"), differing("a", inputs="2"), "already_there"),
        (differing("a"), differing("a", "dxil-constant-changed"), "new"),
        (differing("a"), differing("a", other_problems=["n1-code-0"]), "new"),
        (differing("a", other_problems=["n1-code-0"]), differing("a"), "already_there"),
        (in_output(differing("a"), "pdb"), differing("a"), "new"),
        (differing("a", inputs="1"), reproducible("a", 8, inputs="2"), "fixed"),
        (differing("a", inputs="1"), reproducible("a", 7, inputs="2"), "not_seen"),
        (differing("a", inputs="1"), reproducible("a", 64, inputs="1"), "not_seen"),
        (under(differing("a"), "other time"), reproducible("a", 8), "not_seen"),
        (failed("a"), reproducible("a"), "fixed"),
        (failed("a"), failed("a"), "already_there"),
    ],
)
def test_how_a_build_stands(before, after, standing):
    assert standing_of(reported(after), before and entry_of(reported(before))) == standing


def audited(monkeypatch, before, after, lints=(), **options):
    """Drives the planner over given results. Gives the report, and the builds that ran again."""
    results, again = {result.name: result for result in after}, []

    def audit(assignments, *_):
        again.extend(each.build.name for each in assignments if each.earlier)
        return [results[each.build.name] for each in assignments]

    monkeypatch.setattr(local, "audit", audit)
    monkeypatch.setattr(local, "supplied", lambda *_: None)
    baseline = Baseline(source="main", builds=[entry_of(reported(b)) for b in before], lints=lints)
    job = SimpleNamespace(
        options=JobOptions(baseline=baseline, diagnosis_seconds=0, **options),
        builds=[Build(name=result.name, steps=result.commands) for result in after],
    )
    return local.LocalJob(
        job, SimpleNamespace(tree="sources", toolchains={}), ReportSpool(io.BytesIO()), Progress()
    ).run(), again


def test_an_old_or_missed_fault_passes_and_only_changed_builds_run_again(monkeypatch):
    before = [differing("old"), *(reproducible(n, inputs=n) for n in ("missed", "same", "edited"))]
    after = [differing("old"), differing("missed", inputs="missed")]
    after += [reproducible("same", inputs="same"), reproducible("edited", inputs="other")]
    report, again = audited(monkeypatch, before, after)
    assert (report.summary.passed, again) == (True, ["edited"])
    assert [build.new for build in report.builds()] == [False] * 4


def test_a_build_that_does_not_compile_is_trouble_whatever_the_baseline_says(monkeypatch):
    report, _ = audited(monkeypatch, [failed("a")], [failed("a")])
    assert (report.summary.passed, report.summary.in_trouble) == (False, True)


def test_only_new_lints_fail(monkeypatch):
    old, new = Lint("rule", "old"), Lint("rule", "new")
    for found, passed in ([old], True), ([old, new], False):
        monkeypatch.setattr("bitcode.lint", lambda _, found=found: found)
        report, _ = audited(monkeypatch, [], [reproducible("a")], [old], lint=True)
        assert (report.summary.passed, report.summary.baseline.lints) == (passed, [old])


@pytest.mark.parametrize("form", [form for form in FORMS if form != "checksums"])
def test_every_form_leads_with_new_then_fixed_then_already_there(form, monkeypatch):
    before = [differing("old.hlsl", "dxil-constant-changed"), differing("mended.hlsl")]
    after = [before[0], reproducible("mended.hlsl", 8), differing("fresh.hlsl")]
    report, _ = audited(monkeypatch, before, after)

    text = html.unescape("".join(Format(form).render(report)))

    order = list(dict.fromkeys(re.findall(r"(fresh|mended|old)\.hlsl", text)))
    if form == "sarif":
        results = json.loads(text)["runs"][0]["results"]
        assert [(r["baselineState"], r["level"]) for r in results] == [
            ("new", "error"),
            ("unchanged", "note"),
        ]
        assert re.search("New: .*fresh.*Fixed: .*mended.*Already there: .*old", text)
    else:
        assert order == ["fresh", "mended", "old"]
    assert form == "json" or "1 new, 1 fixed, 1 already there" in text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read it"),
        ("✗ a text report", "is not a report"),
        ('{"builds": [{"command": "dxc"}]}', "is not a report"),
        ('{"schema_version": 2, "created_at": "2030-01-01", "total": 0, "builds": []}', "newer"),
    ],
)
def test_a_file_that_is_no_report_is_refused_with_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "base.json").write_text(content)
    with pytest.raises(TroubleError, match=message):
        policy.with_baseline_file(None, str(tmp_path / "base.json"))
