import json
import re
import shutil
from xml.etree import ElementTree

import pytest

from app.cli.commands import diff as command
from app.policy import FailOn
from app.reports.forms import Format
from tests.support.tools import PAIRS, shaderaudit

FILES = {
    "post/tonemap.spv": "spirv-constant-changed",
    "post/bloom.spv": "spirv-constant-changed",
    "sky é.dxil": "dxil-debug-permuted",
}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Three files that differ, two that do not, and one that only each side has."""
    root = tmp_path_factory.mktemp("releases")
    for side, folder in zip("ab", (root / "Windows build", root / "línux"), strict=True):
        (folder / "post").mkdir(parents=True)
        for name, case in FILES.items():
            shutil.copy(next((PAIRS / case).glob(f"{side}.*")), folder / name)
        for name in ("same.txt", "post/same.txt", f"only-{side}.txt"):
            (folder / name).write_text("text")
        (folder / "post" / "loop").symlink_to(folder)
    return root / "Windows build", root / "línux"


def test_the_summary_comes_first_and_files_that_differ_alike_are_one_problem(releases):
    done = shaderaudit("diff", *releases)
    assert done.returncode == 1
    summary = "5 of 7 files differ: 2 code, 1 debug, 1 only in A, 1 only in B."
    assert done.stdout.splitlines()[0].endswith(summary)
    assert re.findall("^✗ (.*)", done.stdout, re.MULTILINE)[1:] == [
        "only-a.txt   only in A",
        "only-b.txt   only in B",
        "2 files differ in the same way   the code differs",
        "sky é.dxil   differs   debug info only: the code is identical",
    ]
    assert done.stdout.count("0.0625 → 0.015625") == 1
    assert "PR 8899" in done.stdout
    assert not re.search(r"\bbuilds\b|\bruns\b|waive", done.stdout)


def test_detail_shows_every_file(releases):
    shown = shaderaudit("diff", "--detail", *releases).stdout
    assert shown.count("0.0625 → 0.015625") == 2
    assert "✗ only-b.txt   only in B" in shown


def test_json_keeps_its_fields_and_adds_the_problems(releases):
    result = json.loads(shaderaudit("diff", "--format", "json", *releases).stdout)
    assert list(result)[:5] == ["identical", "impact", "parts", "findings", "known"]
    lone = [
        (f["output"], f["kind"], f["impact"]) for f in result["findings"] if f["part"] == "file"
    ]
    assert lone == [("only-a.txt", "removed", "unknown"), ("only-b.txt", "added", "unknown")]
    assert (result["only_in_a"], result["only_in_b"]) == (["only-a.txt"], ["only-b.txt"])
    assert [(problem["impact"], problem["files"]) for problem in result["problems"]] == [
        ("code", ["post/bloom.spv", "post/tonemap.spv"]),
        ("debug", ["sky é.dxil"]),
    ]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--include *.dxil", 1, "1 of 1 file differ: 1 debug; 6 other files left out."),
        ("--include *.dxil --fail-on code", 0, "1 allowed by --fail-on"),
        ("--include post\\ --exclude *.spv", 0, "1 file, all identical; 6 other files left out."),
        ("--exclude post --fail-on code", 1, "1 only in B; 1 allowed by --fail-on"),
        ("--include *.none", 2, "leave none of the 7 files"),
    ],
)
def test_patterns_choose_the_files_and_fail_on_the_status(releases, options, status, words):
    done = shaderaudit("diff", *options.split(), *releases)
    assert done.returncode == status
    assert words in done.stdout + done.stderr


def test_every_form_of_check_tells_of_files(releases, tmp_path):
    paths = {suffix: tmp_path / f"r.{suffix}" for suffix in ("xml", "sarif", "md", "html", "json")}
    done = shaderaudit("diff", *releases, *(f"--report={path}" for path in paths.values()))
    assert done.returncode == 1
    texts = {suffix: path.read_text(encoding="utf-8") for suffix, path in paths.items()}
    cases = ElementTree.fromstring(texts["xml"]).iter("testcase")
    failures = {case.get("name"): f.get("message") for case in cases for f in case.iter("failure")}
    assert (len(failures), failures["only-b.txt"]) == (5, "only in B")
    results = json.loads(texts["sarif"])["runs"][0]["results"]
    assert [result["ruleId"] for result in results] == ["files-differ"] * 5
    for text in (texts["md"], texts["html"]):
        assert "2 files differ in the same way" in text
        assert "treat it as a change of code" not in re.sub("<[^>]*>", "", text)
        assert "configurations" not in text
    assert json.loads(texts["json"])["total"] == 7


def test_one_pair_takes_fail_on_and_the_forms_too():
    pair = [PAIRS / "dxil-debug-permuted" / name for name in ("a.dxil", "b.dxil")]
    done = shaderaudit("diff", "--fail-on", "code", *pair)
    assert (done.returncode, done.stdout) == (0, shaderaudit("diff", *pair).stdout)
    assert "<failure" in shaderaudit("diff", "--format", "junit", *pair).stdout


def test_a_file_that_cannot_be_read_is_trouble(releases, tmp_path):
    for name in ("same.txt", "only-a.txt"):
        (tmp_path / name).symlink_to("nowhere")
    done = shaderaudit("diff", releases[0], tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot read" in done.stderr


def test_the_choices_are_those_of_check():
    assert set(command.FAIL_ON) == set(FailOn)
    assert set(command.FORMS) == set(Format) - {Format.CHECKSUMS}
