import pytest

from app.cli import job_flow
from app.cli.commands import make_parser
from app.inputs.catalog import Catalog
from app.inputs.spec.document import SpecError
from tests.support.projects import as_windows_saves, write

WAIVER = '[[waivers]]\nreason = "r"\nlink = "https://example.com/1"\n'
MANIFEST = f"""
builds = [{{ command = "clang -c a.c" }}]
[policy]
fail_on = "debug"
{WAIVER.replace("waivers", "policy.waivers")}
"""


@pytest.fixture
def options_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def prepare(line, policy=""):
        files = {"a.c": "", "shaderaudit.toml": MANIFEST, "list.txt": "clang -c a.c"}
        write(tmp_path, files | {"p.toml": policy})
        given = make_parser(["check"]).parse_args(["check", *line.split()])
        return job_flow.prepare(given, Catalog(), is_local=True, keys={}).options

    return prepare


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("", "manifest"),
        (".", "manifest"),
        ("list.txt", "none"),
        ("-- clang -c a.c", "none"),
        ("--policy p.toml", "file"),
    ],
)
def test_a_job_knows_where_its_waivers_go(options_of, line, source):
    assert options_of(line).policy_source == source


def test_a_file_adds_waivers_to_the_manifests_and_the_option_has_the_last_word(options_of):
    policy = options_of("--policy p.toml", as_windows_saves(WAIVER)).policy
    assert (policy.fail_on, len(policy.waivers)) == ("debug", 2)
    assert options_of("--policy p.toml", '[policy]\nfail_on = "any"').policy.fail_on == "any"
    assert options_of("--policy p.toml --fail-on code", 'fail_on = "any"').policy.fail_on == "code"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ('\nfail-on = "code"', "p.toml: line 2: `fail-on` is not a key: did you mean `fail_on`"),
        (WAIVER + 'fail_on = "code"', "line 4: .* it belongs at the top"),
        (WAIVER.replace('"r"', '""'), r"line 2: `waivers\[0\].reason` must have at least"),
        (WAIVER + "names = []", "must be a list of 1 to 100 names"),
        (MANIFEST, "`builds` is not a key"),
        ("fail_on = code", "not valid TOML"),
    ],
)
def test_a_wrong_policy_file_is_refused_with_the_line(options_of, policy, message):
    with pytest.raises(SpecError, match=message):
        options_of("--policy p.toml", policy)
