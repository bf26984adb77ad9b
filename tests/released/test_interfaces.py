"""Commands, settings, the library and the HTTP API may grow, but keep all that was released."""

import re

import pytest

from tests.released.openapi import broken_promises
from tests.released.removals import unintended, with_new_names
from tests.released.surface import RELEASES, frozen, help_of, library, lost, options_in
from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.tools import shaderaudit

COMMANDS = {release: frozen(f"{release}/commands.json") for release in RELEASES}


@pytest.mark.parametrize("command", COMMANDS[RELEASES[-1]])
def test_a_command_keeps_its_options_choices_and_defaults(command):
    today = options_in(help_of(command))
    promises = [each for old in COMMANDS.values() for each in old.get(command, {}).items()]
    for option, promised in promises:
        assert option in today
        for word in filter(None, [*promised["choices"], promised["default"]]):
            assert re.search(rf"(?<![\w-]){re.escape(word)}\b", today[option]), (option, word)


def test_each_setting_is_still_read():
    numbers = ["LEASE_SECONDS", "RETENTION_DAYS", "MAX_UPLOAD_MB", "MAX_BUILDS"]
    names = [*numbers, "MAX_QUEUED_BUILDS", "MAX_QUEUED_JOBS", "PUBLIC_URL", "WORKER_TOKEN"]
    done = shaderaudit("migrate", env={f"SHADERAUDIT_{name}": "wrong" for name in names})
    assert [name for name in names if f"SHADERAUDIT_{name}" not in done.stderr] == []


@pytest.mark.parametrize("release", RELEASES)
def test_the_library_keeps_its_names_members_and_parameters(release):
    old, new = frozen(f"{release}/library.json"), library()
    assert not lost(old, new)
    for name, described in old.items():
        for parameter, added in new.get(name, {}).get("parameters", {}).items():
            assert parameter in described["parameters"] or added["default"], (name, parameter)


@pytest.mark.parametrize("release", RELEASES)
def test_the_api_keeps_its_routes_schemas_fields_and_defaults(release, sqlite_service):
    today = sqlite_service.client().get("/api/v1/openapi.json").json()
    promised = with_new_names(frozen(f"{release}/openapi.json"))
    assert not unintended(broken_promises(promised, today))


def test_the_metrics_keep_their_names_and_types(sqlite_service):
    sqlite_service.submit(spec(TONEMAP), SOURCES)
    text = sqlite_service.client().get("/metrics").text
    promised = {each for release in RELEASES for each in frozen(f"{release}/metrics.json")}
    assert [each for each in promised if f"# TYPE {each}\n" not in text] == []


def schema(document, name):
    return document["components"]["schemas"][name]


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        (lambda d: d["paths"].pop("/api/v1/jobs/{job_id}/cancel"), True),
        (lambda d: d["paths"]["/api/v1/jobs"]["get"].update(operationId="jobs"), True),
        (lambda d: d["paths"]["/api/v1/jobs"]["get"]["parameters"].pop(), True),
        (lambda d: d["components"]["schemas"].pop("Sighting"), True),
        (lambda d: schema(d, "Summary")["properties"].pop("total"), True),
        (lambda d: schema(d, "Summary")["required"].remove("total"), True),
        (lambda d: schema(d, "Verdict")["enum"].pop(), True),
        (lambda d: schema(d, "JobSpec")["properties"]["runs"].update(default=3), True),
        (lambda d: schema(d, "JobSpec")["properties"]["runs"].update(maximum=9), True),
        (lambda d: schema(d, "JobSpec")["required"].append("runs"), True),
        (lambda d: schema(d, "JobSpec")["properties"]["runs"].update(maximum=99), False),
        (lambda d: schema(d, "Summary")["properties"].update(new={}), False),
        (lambda d: schema(d, "Verdict")["enum"].append("new"), False),
    ],
)
def test_only_additions_pass_for_the_same_api(change, breaks):
    changed = frozen("0.1.0/openapi.json")
    change(changed)
    assert any(broken_promises(frozen("0.1.0/openapi.json"), changed)) == breaks
