"""A problem's page, comparing jobs, reruns, several projects, and what a page owes its reader."""

import json
import re
from datetime import timedelta

import pytest
from sqlalchemy import delete, update

from app.cli import run
from app.client.connection import connect
from app.history.baseline import entry_of
from app.model.report import JobState
from app.reports.forms import json as json_form
from app.reports.forms.html import render
from app.service import changes, tokens
from app.service.context import Service
from app.service.store.blobs import Blobs
from app.service.store.tables import ComparisonRow, JobRow, ReductionRow, TokenKind, Worker, now
from tests.support.dashboard import Document, Visit, store_job
from tests.support.reports import (
    DIAGNOSIS,
    DXC,
    NOW,
    differing,
    failed,
    report_of,
    reproducible,
)
from tests.support.servers import tar_of
from tests.support.tools import shaderaudit
from workers.errors import TroubleError
from workers.model.diagnosis import ReductionOutcome
from workers.model.results import BuildResult, Witness
from workers.settings import Settings

WAIVER = {"builds": "old", "reason": "Reported upstream", "link": "https://example.com/1"}
PROBLEM = f"/problems/{differing('a').problem}"


def day(number):
    return NOW + timedelta(number)


@pytest.fixture
def command(site, project, monkeypatch, capsys):
    """Runs a command in this process, and gives its status and all that it printed."""
    monkeypatch.setenv("SHADERAUDIT_URL", site.url)
    monkeypatch.setenv("SHADERAUDIT_TOKEN", project.token)
    return lambda *words: (run(list(words)) or 0, capsys.readouterr().out)


def test_a_problems_page_has_its_builds_history_cause_and_waiver(project, other_project):
    first = project.store([differing("a")], diagnosis=DIAGNOSIS, branch="main", commit="culprit")
    builds = [differing("a"), differing("old"), reproducible("calm")]
    job = project.store(builds, policy={"waivers": [WAIVER]}, branch="main", created_at=day(1))

    [link] = [each for each in project.visit.read("/").links() if each.startswith(PROBLEM)]
    page = project.visit.read(link)
    for said in ["a main culprit", "Heap layout", "Bundle", "Reported upstream"]:
        assert said in page.text
    wanted = {WAIVER["link"], f"{job}/builds/2", f"{first}/builds/1#diagnosis"}
    assert wanted <= set(page.links()) and "calm" not in page.text
    assert other_project.visit.get(PROBLEM).status_code == 404

    waived = project.visit.read(f"{job}/builds/2")
    assert "since a waiver covers this build" in waived.text
    assert f"{first}/builds/1#diagnosis" in waived.links()
    assert "the diagnosis's own pair of runs" in project.visit.read(f"{first}/builds/1").text


def test_an_acknowledgement_needs_a_note_and_changes_no_verdict(site, project, other_project):
    job, visit = project.store([differing("a")]), project.visit
    assert visit.act(f"{PROBLEM}/acknowledge").status_code == 422
    visit.post(f"{PROBLEM}/acknowledge", data={"csrf": visit.csrf, "note": "<b>Ticket 7"})

    reader = Visit(site.url, site.token(project.name, TokenKind.READ))
    assert "<b>Ticket 7" in reader.read(PROBLEM).text
    assert "acknowledged <b>Ticket 7" in reader.read("/").text
    [withdraw] = re.findall(r'action="(\S+/withdraw)"', visit.get(PROBLEM).text)
    assert reader.act(withdraw).status_code == 403
    other_project.visit.act(withdraw.removeprefix(visit.home))
    assert "Ticket 7" in visit.read(PROBLEM).text
    assert site.status(job[6:], project.token)["passed"] is False
    visit.act(withdraw)
    assert "Ticket 7" not in visit.read(PROBLEM).text


def test_a_second_note_leaves_the_first_and_a_double_click_makes_one(site, project):
    project.store([differing("a")])
    second = Visit(site.url, site.token(project.name))
    for visit, note in [(project.visit, "Mine"), (second, "Upstream"), (second, "Upstream")]:
        visit.post(f"{PROBLEM}/acknowledge", data={"csrf": visit.csrf, "note": note})

    text = second.read(PROBLEM).text
    assert text.count("Mine") == text.count("Upstream") == 1


def test_a_problem_keeps_its_reduction_and_its_button_through_later_jobs(site, project):
    first = project.submit()[6:]
    project.visit.act(f"/jobs/{first}/cancel")
    job = project.store([differing("a")], created_at=day(1))[6:]
    with site.database.writing() as session:
        session.get(JobRow, job).sources = session.get(JobRow, first).sources
        outcome = ReductionOutcome(error="It hid.")
        key = {"batch_id": int(job[:7], 16), "job_id": job, "number": 1}
        session.add(ReductionRow(**key, obfuscate=False, outcome=outcome))
    project.store([differing("a")], created_at=day(2), published=True)

    html = project.visit.get(PROBLEM).text
    assert "It hid." in html and f'/jobs/{job}/builds/1/reduce"' in html


def test_the_headline_is_of_the_latest_job_even_if_nothing_in_it_compiled(project):
    project.store([reproducible("a")], branch="main")
    project.store([failed("a")], branch="main", created_at=day(1))
    text = project.visit.read("/").text
    assert "No build compared in the latest job on main: 1 failed to compile" in text
    project.store([failed("a"), reproducible("b")], branch="main", created_at=day(2))
    assert "not counting 1 build that gave nothing" in project.visit.read("/").text


def test_other_branches_show_what_they_add_to_the_chosen_default(project):
    project.store([differing("a")], branch="dev")
    project.store([differing("a"), differing("b", "dxil-constant-changed")], branch="topic")
    assert "Open problems 3" in project.visit.read("/").text
    project.visit.post("/default-branch", data={"csrf": project.visit.csrf, "branch": "dev"})
    assert "Open problems 2" in project.visit.read("/").text
    text = project.visit.read("/", branch="topic").text
    assert "Open problems 1 These are what this branch adds to dev" in text


def test_two_jobs_are_compared_on_a_page_and_in_a_terminal(project, command):
    steady = [reproducible(name) for name in ("same", "edited", "broke", "gone")]
    old = project.store([*steady, differing("fixed"), differing("hides")], branch="main")
    edited = reproducible("other bytes").model_copy(update={"name": "edited"})
    builds = [
        steady[0],
        edited,
        differing("broke"),
        reproducible("fixed", 8),
        reproducible("hides"),
    ]
    new = project.store(builds, branch="topic", created_at=day(1))

    page = project.visit.read(f"{new}/changes")
    assert {f"{new}/builds/2", f"{old}/builds/2"} <= set(page.links())
    assert "Outputs changed 1 build" in page.text
    status, out = command("report", new[6:14], "--since", old[6:14], "--format=json")
    groups = {g["change"]: [b["name"] for b in g["builds"]] for g in json.loads(out)["groups"]}
    assert status == 1
    assert groups == {
        "new": ["broke"],
        "fixed": ["fixed"],
        "not_seen": ["hides"],
        "outputs": ["edited"],
        "removed": ["gone"],
        "unchanged": [],
    }
    assert "Fixed: 1" in command("report", new[6:], "--since", old[6:])[1]
    listed = command("jobs")[1].splitlines()
    assert [line[:8] for line in listed[1:]] == [new[6:14], old[6:14]]
    env = {"SHADERAUDIT_URL": project.site.url, "SHADERAUDIT_TOKEN": project.token}
    shown = shaderaudit("report", project.site.url + new, env=env)
    assert shown.returncode == 1 and "broke" in shown.stdout


def changes_of(project, job, since=""):
    found = project.site.client(project.token).get(f"/api/v1{job}/changes", params={"since": since})
    return {g["change"]: "".join(b["name"] for b in g["builds"]) for g in found.json()["groups"]}


def test_a_job_is_compared_with_a_branch_or_a_commit_build_by_build(project, command):
    def store(minute, showing, names="abc", **fields):
        builds = [differing(n) if n in showing else reproducible(n) for n in names]
        return project.store(builds, created_at=NOW + timedelta(minutes=minute), **fields)

    store(1, "a", branch="main", commit="c0ffee01")
    store(2, "", "c", branch="main", commit="c0ffee02", left_out=2)
    store(3, "ab", branch="topic", commit="beef01")
    job = store(4, "ab", "ab", branch="topic", commit="beef02", left_out=1)

    assert changes_of(project, job) == {"already_there": "ab", "left_out": "c"}
    for since in ("main", "c0ffee01"):
        assert changes_of(project, job, since) == {
            "new": "b",
            "already_there": "a",
            "left_out": "c",
        }
    assert "the branch main at c0ffee02" in project.visit.read(f"{job}/changes", since="main").text
    status, out = command("report", job[6:], "--since", "main")
    assert status == 1 and "compared with the branch main" in out
    assert project.visit.get(f"{job}/changes?since=c0ffee").status_code == 404


def test_builds_that_have_not_run_are_not_called_removed(project):
    project.store([reproducible("waiting.hlsl"), reproducible("b")])
    spec = {"builds": [{"name": n, "command": "dxc a.hlsl"} for n in ("waiting.hlsl", "b")]}
    job = f"/jobs/{project.site.submit(spec, {'a.hlsl': ''}, project.token)}"
    assert changes_of(project, job) == {"not_compared": "waiting.hlslb"}


def test_the_changes_of_a_second_push_are_those_that_its_baseline_gave(site, project):
    def push(**spec):
        results = [differing("old"), differing("added"), differing("hid", inputs="1")]
        report = "".join(json_form.render(report_of(results)))
        parts = {"spec": json.dumps(spec).encode(), "report": report.encode(), "files": tar_of({})}
        return site.client(project.token).post("/api/v1/jobs/published", files=parts).json()["id"]

    main = [differing("old"), reproducible("added"), reproducible("hid", inputs="1")]
    project.store(main, branch="main")
    service = Service(Settings(), site.database, Blobs(site.home / "blobs"))
    with site.database.reading() as session:
        owner = tokens.find(session, project.token).project_id
    found = changes.baseline_of(service, owner, "main", [])
    entries = {build.name: entry_of(build) for build in report_of(main).builds()}
    assert {build.name: build for build in found.builds} == entries
    baseline = found.model_dump(mode="json") | {"absent": ["other"], "absent_count": 1}
    _, second = (push(branch="topic", baseline=baseline) for _ in range(2))

    assert site.status(second, project.token)["baseline"]["counts"]["new"] == 1
    wanted = {"new": "added", "already_there": "old", "missed": "hid", "left_out": "other"}
    assert changes_of(project, f"/jobs/{second}") == wanted


def test_a_comparison_that_leaves_builds_out_is_trouble(project, command):
    old = project.store([reproducible("a")])
    unfinished = project.store([reproducible("a")], state=JobState.CANCELLED, total=2)
    lost = project.store([BuildResult(name="a", verdict="error")])
    assert command("report", old[6:], "--since", old[6:])[0] == 0
    for job, why in [(unfinished, "the job is cancelled"), (lost, "1 build could not be compared")]:
        with pytest.raises(TroubleError, match=why):
            command("report", job[6:], "--since", old[6:])


def test_a_double_click_makes_one_rerun_which_is_marked_and_is_no_baseline(site, project):
    job, visit = project.submit(), project.visit
    visit.act(f"{job}/cancel")
    again, twice = (visit.act(f"{job}/rerun?seen=0").headers["Location"] for _ in range(2))
    assert again == twice != job
    assert f"runs job {job[6:14]} again" in visit.read(again).text
    assert f"{job}/rerun?seen=1" in visit.get(job).text
    assert visit.act(f"{job}/rerun?seen=1").headers["Location"] not in (job, again)

    with site.database.writing() as session:
        both = update(JobRow).where(JobRow.id.in_([job[6:], again[6:]]))
        session.execute(both.values(state="done", branch="main"))
        owner = session.get(JobRow, job[6:]).project_id
    project.store([reproducible("a")], branch="main", published=True)
    service = Service(Settings(), site.database, Blobs(site.home / "blobs"))
    baseline = changes.baseline_of(service, owner, "main", ["a"])
    assert baseline.source == f"the branch main in job {job[6:14]}"


def test_cancelling_a_job_that_has_just_ended_shows_the_job(project):
    job = project.store([reproducible("a")])
    assert project.visit.act(f"{job}/cancel").headers["Location"] == job


def test_filters_combine_and_a_wrong_word_gets_the_right_ones(project):
    job = project.store([differing("a"), failed("b"), reproducible("c")])
    links = project.visit.read(job, passed=False).links()
    assert "?passed=False&verdict=failed#builds" in links
    assert "choose from reproducible" in project.visit.get(f"{job}?verdict=fine").text


def test_a_token_of_several_projects_switches_between_them_and_no_others(
    site, project, other_project, command, monkeypatch
):
    with site.database.writing() as session:
        token = tokens.create(session, TokenKind.WRITE, project.name, further=[other_project.name])
    theirs, visit = other_project.store([reproducible("a")]), Visit(site.url, token)
    home = other_project.visit.home
    assert home in visit.read("/").links()
    assert home + theirs in visit.read(f"{home}/jobs").links()
    assert theirs[6:14] not in visit.read("/jobs").text
    assert visit.get(theirs).status_code == project.visit.get(home).status_code == 404

    visit.event_hooks = {}
    for short, full in [
        (theirs, home + theirs),
        (f"{theirs[:14]}/builds/1?start=0", f"{home}{theirs[:14]}/builds/1?start=0"),
        (f"/problems/x?job={theirs[6:]}", f"{home}/problems/x?job={theirs[6:]}"),
        (f"/?project={other_project.name}&branch=a+b", f"{home}?branch=a+b"),
        ("/workers", f"{visit.home}/workers"),
    ]:
        assert visit.get(site.url + short, follow_redirects=True).url == site.url + full

    assert "SHADERAUDIT_PROJECT" in site.client(token).get("/api/v1/jobs").text
    named = {"Shaderaudit-Project": other_project.name}
    assert site.client(project.token).get("/api/v1/jobs", headers=named).status_code == 403
    monkeypatch.setenv("SHADERAUDIT_TOKEN", token)
    monkeypatch.setenv("SHADERAUDIT_PROJECT", other_project.name)
    assert theirs[6:14] in command("jobs")[1]


def test_every_link_and_form_of_a_page_names_its_project(site):
    visit = Visit(site.url, site.token("é one"))
    builds = [differing("a"), failed("b")]
    job = store_job(site.database, "é one", report_of(builds, diagnosis=DIAGNOSIS, branch="main"))
    assert visit.home == "/projects/%C3%A9%20one"
    of_job = [f"/jobs/{job}{rest}" for rest in ("", "/changes", "/builds/1")]
    for path in ["/", "/jobs", "/compare", "/workers", PROBLEM, *of_job]:
        for _, attrs in visit.read(path).elements:
            target = attrs.get("href") or attrs.get("action") or ""
            if target.startswith("/"):
                assert target.startswith((visit.home, "/static/", "/sign-out")), (path, target)


def test_token_create_takes_several_projects(site):
    made = shaderaudit("token", "create", "--project=é one", "--project=two", env=site.env)
    with connect(Settings(url=site.url, token=made.stdout, project="é one")) as client:
        assert client.get("/jobs").status_code == 200
    assert "é one, two" in shaderaudit("token", "list", "--project=two", env=site.env).stdout


def test_comparisons_are_paged_searched_and_have_a_verdict(site, project):
    job = project.store([reproducible("a")])
    with site.database.writing() as session:
        shared = {"project_id": session.get(JobRow, job[6:]).project_id, "name_b": "b"}
        shared |= {"digest_a": "a", "digest_b": "b"}
        for n in range(25):
            session.add(ComparisonRow(name_a=f"F{n}.", impact="debug" if n else "code", **shared))

    def listed(query):
        page = project.visit.read(f"/compare{query}")
        return [link for link in page.links() if "/comparisons/" in link], page.links(rel="next")

    first, [older] = listed("")
    assert len({*first, *listed(older)[0]}) == 25
    assert [len(listed(query)[0]) for query in ("?search=f2&impact=", "?impact=code")] == [6, 1]


def test_the_workers_page_says_what_work_waits_for_and_who_is_not_ready(site, project):
    commands = ["dxc -T ps_6_0 a.hlsl", "clang-16 -c a.c", "clang-19 -c a.c"]
    spec = {"builds": [{"name": each, "command": each} for each in commands]}
    job = site.submit(spec, {"a.hlsl": "", "a.c": ""}, project.token)
    made = {"token_id": 1, "sandbox": "none", "toolchains": []}
    try:
        with site.database.writing() as session:
            session.add(
                Worker(id="1", host="new", slots=0, started_at=(at := now()), seen_at=at, **made)
            )
            session.add(Worker(id="2", host="sick", slots=0, trouble="its disk is full", **made))
            session.add(Worker(id="3", host="well", slots=1, **made | {"toolchains": [DXC]}))
        html = project.visit.get("/workers").text
    finally:
        project.visit.act(f"/jobs/{job}/cancel")
        with site.database.writing() as session:
            session.execute(delete(Worker))
    text = Document(html).text
    assert "No running worker has clang-16 or clang-19." in text
    assert "shaderaudit toolchain add clang-19 PATH" in text
    assert "Starting new" in text and "Standing aside sick" in text
    assert "its disk is full" in text and "Gone" not in text and "data-live" in html


def test_a_page_and_the_html_report_say_which_file_differs_and_under_what_conditions(project):
    build = differing("a", witness=Witness(inputs="i", digest="d", job="e" * 32, host="ci-9"))
    for each in build.runs:
        each.outputs.append(each.outputs[0].model_copy(update={"label": "pdb", "path": "a.pdb"}))
    build.runs[1].conditions = ["another time zone"]
    files = "Different: out.dxil; identical: a.pdb"
    assert files in project.visit.read(project.store([build]) + "/builds/1").text

    text = Document("".join(render(report_of([build], state="cancelled", total=4)))).text
    for said in [files, "job eeeeeeee, on ci-9", "It had another time zone", "Not run 3 builds"]:
        assert said in text
