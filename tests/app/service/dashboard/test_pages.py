"""What each page says, over HTTP."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import delete, event

import bitcode
from app.service.context import Service
from app.service.server import create_app
from app.service.store.blobs import Blobs
from app.service.store.database import Database
from app.service.store.tables import DeliveryState, FlakyBuild, JobRow, OutboxMessage, Worker, now
from bitcode.inspection import Lint
from tests.support.compilers import dxc
from tests.support.dashboard import Document, Visit, assert_inert, store_job
from tests.support.reports import (
    DIAGNOSIS,
    DXC,
    HOSTILE,
    NOW,
    compared,
    different,
    differing,
    failed,
    hostile,
    report_of,
    reproducible,
)
from tests.support.servers import Postgres, Stack
from workers.model.results import RunComparison, Witness
from workers.settings import Settings


def numbers(page):
    """The builds that a job's page lists, when it has no problems or failures above the list."""
    return [int(link.rpartition("/")[2]) for link in page.links() if "/builds/" in link]


def test_empty_pages_say_what_to_do_next(project):
    for path, advice in [
        ("/", "shaderaudit submit --"),
        ("/jobs", "give the token that you signed in with"),
        ("/compare", "Drop the first file"),
        ("/workers", "No worker is running"),
    ]:
        assert advice in project.visit.read(path).text


def test_the_project_page_ties_a_problem_to_its_commit_and_its_toolchain(site, project):
    newer = [DXC.model_copy(update={"version": "1.9", "digest": "f" * 64})]
    project.store([reproducible("a"), reproducible("b")], branch="main", commit="clean")
    for days, commit in enumerate(["culprit", "later"], 1):
        builds = [differing("a", toolchains=newer), reproducible("b", toolchains=newer)]
        job = project.store(builds, branch="main", commit=commit, created_at=NOW + timedelta(days))
    with site.database.writing() as session:
        owner = session.get(JobRow, job[6:]).project_id
        session.add(FlakyBuild(project_id=owner, name="a", times=2, job_id=job[6:], number=1))

    text = project.visit.read("/").text
    assert "50% reproducible at the latest commit" in text
    assert text.count("→ 1.9 id ffffffffffff") == 1
    problems = text.partition("Open problems")[2].partition("Recent jobs")[0]
    assert "main culprit" in problems and "later" not in problems
    assert "a 2 jobs" in text.partition("Builds that vary most often")[2]
    assert "culprit" not in project.visit.read("/", branch="other").text


def test_the_headline_is_of_all_shards_of_the_latest_commit(project):
    def shard(minute, *builds):
        at = NOW + timedelta(minutes=minute)
        project.store(builds, branch="main", commit="c1", left_out=2, created_at=at)
        return project.visit.read("/").text

    text = shard(2, reproducible("c"), reproducible("d"))
    assert "100% reproducible at the latest commit on main, where only 2 of 4 builds" in text
    text = shard(1, differing("a"), reproducible("b"))
    assert "75% reproducible at the latest commit on main" in text and "where only" not in text
    assert "100% reproducible" in shard(3, reproducible("a"), reproducible("b"))


def test_each_build_of_a_problem_is_shown_with_its_own_first_commit(project):
    for day, (commit, branch, names) in enumerate(
        [("one", "main", "a"), ("two", "main", "ab"), ("three", "topic", "abh")]
    ):
        builds = [differing(n + ".c") if n in names else reproducible(n + ".c") for n in "abh"]
        project.store(builds, branch=branch, commit=commit, created_at=NOW + timedelta(day))

    for path in ("/", f"/problems/{builds[0].problem}"):
        text = project.visit.read(path).text
        assert all(said in text for said in ("a.c main one", "b.c main two", "h.c topic three"))
    text = project.visit.read("/", branch="topic").text
    assert "h.c topic three" in text and "a.c" not in text


def test_a_waived_build_is_marked_wherever_it_is_listed(site, project):
    waiver = {"builds": "old", "reason": "reported", "link": "https://example.com/1"}
    job = project.store([differing("old")], policy={"waivers": [waiver]})
    with site.database.writing() as session:
        owner = session.get(JobRow, job[6:]).project_id
        session.add(FlakyBuild(project_id=owner, name="old", times=1, job_id=job[6:], number=1))

    for path in ("/", f"{job}/changes", f"/problems/{differing('old').problem}"):
        assert "old waived" in project.visit.read(path).text
    assert "nondeterministic waived" in project.visit.read(f"{job}/builds/1").text


@pytest.mark.parametrize("state", [DeliveryState.PENDING, DeliveryState.FAILED])
def test_an_alert_that_slack_has_not_taken_is_shown_and_can_be_sent_again(site, project, state):
    job = project.store([reproducible("a")])[6:]
    with site.database.writing() as session:
        fields = {"payload": "{}", "state": state, "error": "Slack answered 503"}
        owner = session.get(JobRow, job).project_id
        session.add(message := OutboxMessage(project_id=owner, job_id=job, **fields))

    text = project.visit.read("/").text
    assert "1 alert has not reached Slack" in text and "Slack answered 503." in text
    assert ("It will be tried again" in text) == (state is DeliveryState.PENDING)
    project.visit.act("/alerts/send")
    with site.database.reading() as session:
        assert session.get(OutboxMessage, message.id).state is DeliveryState.PENDING


def test_the_runs_table_keeps_the_end_of_a_long_path(project):
    build = differing("a")
    for run in build.runs:
        run.outputs[0].path = "build/" + "deep/" * 30 + "lighting.ps.dxil"
    assert "deep/lighting.ps.dxil" in project.visit.read(f"{project.store([build])}/builds/1").text


def test_a_build_with_two_differences_is_found_and_shown_under_each(project):
    build, stale = differing("a"), different("a")
    build.set_differences([*build.differences, *stale.differences])
    job = project.store([build, reproducible("calm")])

    assert "1 of 2 match" in project.visit.read(job, problem=stale.problem).text
    links = project.visit.read(f"/problems/{stale.problem}").links()
    [link] = {link for link in links if "/builds/1?" in link}
    assert stale.comparison.findings[0].rows[0].b in project.visit.read(link).text
    first = project.visit.read(f"{job}/builds/1")
    assert stale.comparison.findings[0].rows[0].b not in first.text
    assert f"?problem={stale.problem}" in first.links()


def test_a_job_puts_problems_first_and_filters_its_builds(project):
    builds = [reproducible("calm_100%"), differing("flaky"), failed("broken"), different("moved")]
    job = project.store(builds, diagnosis=DIAGNOSIS)
    text = project.visit.read(job).text
    order = ["the code differs", "Heap layout", "undeclared identifier", "calm_100%"]
    assert sorted(order, key=text.index) == order

    for query, wanted in [
        ({"search": " FLA ", "impact": ""}, {"flaky"}),
        ({"search": "%"}, {"calm_100%"}),
        ({"verdict": "failed"}, {"broken"}),
        ({"verdict": "flaky"}, {"flaky"}),
        ({"impact": "code"}, {"moved"}),
        ({"passed": False}, {"flaky", "broken", "moved"}),
        ({"problem": builds[1].problem}, {"flaky"}),
        ({"search": "flaky", "verdict": "failed"}, set()),
    ]:
        listed = project.visit.read(job, **query).text.partition("Any impact")[2]
        listed = listed.partition("About this job")[0]
        assert f"{len(wanted)} of 4 match" in project.visit.read(job, **query).text
        assert {build.name for build in builds if build.name in listed} == wanted


def test_a_job_tells_of_many_problems_and_of_waivers_lints_and_errors(project):
    witness = Witness(inputs="i", digest="d" * 64, job="e" * 32, host="ci-9")
    builds = [differing("old", witness=witness), differing("new")]
    builds += [failed("lost", verdict="error", runs=[], commands=[], message="the worker died")]
    builds += [differing(f"b{n}", problem=f"n1-debug-{n}") for n in range(110)]
    waiver = {"builds": "old", "reason": "reported", "link": "https://example.com/1"}
    lints = [Lint("probe-checksum", "two checksums")]
    job = project.store(builds, policy={"waivers": [waiver]}, lints=lints)
    text = project.visit.read(job).text
    for said in ["1 waived", "has 3 more problems", "the worker died", "two checksums"]:
        assert said in text
    text = project.visit.read(f"{job}/builds/1").text
    assert "Waived reported" in text and "another output in job eeeeeeee, on ci-9" in text
    assert "Could not be audited the worker died" in project.visit.read(f"{job}/builds/3").text
    assert "the worst 50" in project.visit.read("/").text


def test_workers_that_disagree_about_a_toolchain_are_pointed_out(site, project):
    def worker(host, digest, **fields):
        toolchains = [DXC.model_copy(update={"digest": digest})]
        made = {"token_id": 1, "sandbox": "none", "slots": 2, "toolchains": toolchains}
        return Worker(id=host, host=host, **made, **fields)

    def page_with(*workers):
        with site.database.writing() as session:
            session.add_all(workers)
        return project.visit.read("/workers").text

    try:
        text = page_with(
            worker("ci-1", "a"), worker("ci-2", "b", seen_at=now() - timedelta(hours=1))
        )
        assert "Live ci-1" in text and "Gone ci-2" in text and "disagree" not in text
        assert "disagree about dxc" in page_with(worker("ci-3", "c"))
    finally:
        with site.database.writing() as session:
            session.execute(delete(Worker))


def test_next_walks_through_every_matching_build_once(project):
    job = project.store([reproducible(f"{'odd' if n % 2 else 'even'}{n}") for n in range(1, 221)])
    seen, queries = [], ["?search=odd"]
    while queries:
        page = project.visit.read(job + queries[0])
        seen, queries = seen + numbers(page), page.links(rel="next")
    assert seen == list(range(1, 221, 2))


def test_no_page_works_harder_for_a_larger_job(site, project):
    """Counts the steps of SQLite's virtual machine, with the application in this process."""
    database, steps = Database(site.database.engine.url), []
    app = create_app(Service(Settings(), database, Blobs(site.home / "blobs")), None)

    @event.listens_for(database.engine, "connect")
    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 10)

    async def work(size):
        job = project.store([reproducible(str(n)) for n in range(size)] + [failed("last")])
        steps.clear()
        transport, cookies = httpx.ASGITransport(app), project.visit.cookies
        async with httpx.AsyncClient(transport=transport, cookies=cookies) as client:
            for rest in ["", "?verdict=failed", f"?after={size - 60}", "/builds/1"]:
                assert (
                    await client.get(site.url + project.visit.home + job + rest)
                ).status_code == 200
        return len(steps)

    small = asyncio.run(work(100))
    assert 0 < asyncio.run(work(1000)) < 1.2 * small


def test_the_pages_queries_run_on_postgresql(tmp_path):
    with (
        Postgres() as postgres,
        Stack(tmp_path, embedded=False, database_url=postgres.new_database()) as site,
    ):
        visit = Visit(site.url, site.token("game"))
        builds = [differing("flaky"), differing("worse", "dxil-constant-changed")]
        job = store_job(site.database, "game", report_of(builds, branch="main"))
        text = visit.read("/").text
        assert text.index("worse") < text.index("flaky")
        for path in ["/jobs", f"/jobs/{job}?search=FLA", f"/jobs/{job}/builds/1"]:
            assert job[:8] in visit.read(path).text
        assert "Drop the first file" in visit.read("/compare", search="a", impact="code").text
        assert "flaky main" in visit.read(f"/problems/{builds[0].problem}").text
        assert "New 2 builds" in visit.read(f"/jobs/{job[:8]}/changes").text


def test_a_waiting_job_says_why_and_can_be_cancelled_and_run_again(project):
    job = project.submit()
    assert "No worker is running" in project.visit.read(job).text
    assert "waiting.hlsl" in project.visit.read(f"{job}/builds/1").text
    assert project.visit.act(f"{job}/cancel").headers["Location"] == job
    assert "Cancelled" in project.visit.read(job).text
    again = project.visit.act(f"{job}/rerun").headers["Location"]
    assert again != job and "Queued" in project.visit.read(again).text


def test_every_report_link_downloads(project):
    job = project.store([differing("flaky.hlsl")])
    links = [link for link in project.visit.read(job).links() if "/report" in link]
    assert len(links) == 6
    for response in map(project.visit.get, links):
        assert "attachment" in response.headers["Content-Disposition"]
        assert "flaky.hlsl" in response.text


def test_a_build_shows_its_verdict_cause_source_and_history(project):
    earlier = project.store([reproducible("x"), reproducible("flaky")], commit="before")
    builds = [differing("flaky"), differing("alike")]
    job = project.store(builds, diagnosis=DIAGNOSIS, created_at=NOW + timedelta(1))
    page = project.visit.read(f"{job}/builds/1")
    for said in [
        "2 outputs in 2 runs; debug info only: the code is identical",
        'Heap layout; first visible after "Lower static global into Alloca"',
        "PR 8899",
        "static uint kFloor = 3;",
        "Id in A",
        DIAGNOSIS.excerpt[0],
        DIAGNOSIS.remedies[0],
        "It has expired",
        "dxc -T cs_6_0 -Zi",
    ]:
        assert said in page.text
    assert f"{earlier}/builds/2" in page.links()
    assert "in flaky, which differs in the same way" in project.visit.read(f"{job}/builds/2").text


def test_a_changed_record_has_only_its_differing_words_marked(project):
    comparison = compared("dxil-constant-changed")
    job = project.store([different("tonemap")])
    html = project.visit.get(f"{job}/builds/1").text
    row = next(f.rows[0] for f in comparison.findings if f.kind == "changed")
    assert row.a in Document(html).text and row.b in Document(html).text
    assert "<mark>" in html and f"<mark>{row.a}" not in html


def test_many_findings_come_a_page_at_a_time(project):
    base = compared("dxil-constant-changed")
    many = tuple(replace(base.findings[0], summary=f"finding {n}.") for n in range(70))
    path = project.store([differing("a", comparison=replace(base, findings=many))]) + "/builds/1"
    first = project.visit.read(path)
    second = project.visit.read(path + first.links(rel="next")[0])
    assert not second.links(rel="next")
    assert all((f.summary in first.text) != (f.summary in second.text) for f in many)


def test_users_text_stays_text_on_every_page(project):
    said = {"excerpt": [f"-{HOSTILE}", f"+{HOSTILE}!"], "remedies": [HOSTILE], "notes": [HOSTILE]}
    diagnosis = DIAGNOSIS.model_copy(update=said | {"first_pass": HOSTILE})
    builds = [hostile(), failed(f'"><script>alert(1)</script>{HOSTILE}', log=HOSTILE)]
    job = project.store(builds, diagnosis=diagnosis, branch=HOSTILE, commit=HOSTILE)
    files = dict.fromkeys("ab", ("<script>alert(1)</script>", b""))
    searches = {"/compare": "<script>alert(1)</script>"}
    comparison = project.visit.act("/compare", files=files).headers["Location"]
    pages = [f"{job}/builds/1", f"{job}/builds/2", f"{job}/changes", "/compare", comparison]
    for path in ["/", "/jobs", job, f"/problems/{builds[0].problem}", *pages]:
        response = project.visit.get(path, params={"search": searches.get(path, f'">{HOSTILE}')})
        assert "<script>alert(1)</script>" in Document(response.text).text, path
        assert_inert(response.text)
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert "unsafe" not in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("kind", ["permuted", "renumbered"])
def test_records_stay_text_in_a_picture_and_in_a_table(project, kind):
    base, text = hostile().comparison, f'" onclick="alert(1)">{HOSTILE}'
    rows = (bitcode.Row(text, text, 0, 1), bitcode.Row("x", "x", 1, 0))
    finding = replace(base.findings[0], kind=bitcode.Kind(kind), rows=rows)
    job = project.store([differing("a", comparison=replace(base, findings=(finding,)))])
    html = project.visit.get(f"{job}/builds/1").text
    assert '" onclick="alert(1)"><script>' in Document(html).text
    assert_inert(html)


def test_a_string_inside_a_real_artifact_stays_text(project, tmp_path):
    def compiled(comment):
        source = f"float4 main() : SV_Target {{ return 1; }} // {comment}\n"
        (tmp_path / "a.hlsl").write_text(source)
        dxc(["-T", "ps_6_0", "-Zi", "-Qembed_debug", "a.hlsl", "-Fo", "a.dxil"], tmp_path)
        return (tmp_path / "a.dxil").read_bytes()

    found = bitcode.compare(compiled("calm"), compiled("<script>alert(1)</script>\x1b[2J"))
    comparison = RunComparison(False, found.impact, found.parts, found.findings, (1, 2))
    job = project.store([differing("a", comparison=comparison)])
    for path in [f"{job}/builds/1", f"{job}/report?format=html"]:
        html = project.visit.get(path).text
        assert r"// <script>alert(1)</script>\x1b[2J" in Document(html).text
        assert_inert(html)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/nowhere", 404),
        ("/jobs/%00", 404),
        ("{job}/builds/99999999999999999999", 404),
        ("{job}/builds/one", 422),
        ("{job}?verdict=fine", 422),
        ("{job}?search=%00", 422),
        ("/files/nothing", 404),
    ],
)
def test_an_error_is_a_page(project, path, status):
    path = path.format(job=project.store([reproducible("a")]))
    response = project.visit.get(path, headers={"Accept": "text/html"})
    assert response.status_code == status
    assert f"Error {status}" in Document(response.text).text


def test_comparing_needs_both_files(project):
    response = project.visit.act("/compare", files={"a": ("a.dxil", b"DXBC")})
    assert response.status_code == 422 and "Choose two files" in response.text


def test_the_api_keeps_its_json_errors_and_its_document_lists_no_page(site):
    api = site.client()
    assert "error" in api.get("/api/v1/nowhere", headers={"Accept": "text/html"}).json()
    assert not {"/", "/sign-in", "/jobs"} & api.get("/api/v1/openapi.json").json()["paths"].keys()
