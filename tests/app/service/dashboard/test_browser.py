"""The dashboard in Chromium, with a real worker and compiler behind it."""

import hashlib
import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import delete

from app.job.plan import Stage
from app.model.report import JobState
from app.reports.forms.html import render
from app.service import tokens
from app.service.store.tables import Batch, BatchKind, ComparisonRow, JobRow, TokenKind, now
from tests.support.dashboard import chromium, end_job, store_results
from tests.support.reports import (
    DIAGNOSIS,
    NOW,
    differing,
    failed,
    hostile,
    report_of,
    reproducible,
)
from tests.support.servers import Stack, until
from tests.support.slack import Webhook
from tests.support.tools import PAIRS, shaderaudit, tool

expect.set_options(timeout=150_000)

# For each line of a picture, the texts of the two records that its ends touch.
JOINED = """figure => [...figure.querySelectorAll("path")].map(path =>
  [0, path.getTotalLength()].map((length, side) => {
    const { y } = path.getPointAtLength(length).matrixTransform(path.getScreenCTM());
    return [...figure.querySelectorAll("ol")[side].children].find(row => {
      const box = row.getBoundingClientRect();
      return Math.abs(y - (box.top + box.bottom) / 2) < 1;
    }).querySelector("code").textContent;
  }))"""
DROP = """(zone, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, data] of files) dataTransfer.items.add(new File([new Uint8Array(data)], name));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails its test on any console error, such as a breach of the content security policy."""
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(150_000)
        page = context.new_page()
        page.on("console", lambda said: said.type in ("error", "warning") and errors.append(said))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def sign_in(page, url, token):
    """Gives the address of the project that it arrives in."""
    page.goto(url)
    page.get_by_label("token").fill(token)
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("^[^?]*/projects/"))
    return re.match(".*?/projects/[^/?#]*", page.url)[0]


def assert_lines_join_each_record_to_itself(page):
    figure = page.locator(".permutation").first
    expect(figure.locator("li.moved").first).to_be_visible()
    joined = figure.evaluate(JOINED)
    assert len({a for a, _ in joined}) > 1 and all(a == b for a, b in joined)


def test_a_visitor_follows_a_live_job_to_its_picture_and_then_compares_two_files(tmp_path, page):
    tool("clang-16")
    source = {"versions.c": (PAIRS / "clang-symver-order" / "versions.c").read_text()}
    build = {"name": "versions.c", "command": "clang-16 -c -flto=thin versions.c"}
    with Stack(tmp_path, embedded=False) as stack:
        job = stack.submit({"builds": [build], "runs": 24, "diagnosis_seconds": 0}, source)
        sign_in(page, f"{stack.url}/jobs/{job}", stack.token())
        expect(page.get_by_text("No worker is running")).to_be_visible()
        page.keyboard.press("/")
        page.keyboard.type("half-typed")

        stack.add_worker()
        expect(page.get_by_role("button", name="Run again")).to_be_visible()
        expect(page.get_by_role("searchbox")).to_have_value("half-typed")
        expect(page.get_by_role("searchbox")).to_be_focused()
        page.get_by_role("link", name="See what differs").click()
        assert_lines_join_each_record_to_itself(page)
        page.locator("li.moved").first.hover()
        expect(page.locator(".lit")).to_have_count(3)
        with page.expect_download() as download:
            page.get_by_role("link", name="versions.").first.click()
        digest = hashlib.sha256(download.value.path().read_bytes()).hexdigest()
        assert digest == stack.wait(job)["builds"][0]["runs"][0]["outputs"][0]["digest"]

        page.get_by_role("link", name="Workers").click()
        expect(page.get_by_text("clang-16")).to_be_visible()

        page.get_by_role("link", name="Compare").click()
        page.wait_for_url("**/compare")
        pair = sorted((PAIRS / "dxil-debug-permuted").glob("*.dxil"))
        page.locator(".drop").first.evaluate(DROP, [[f.name, list(f.read_bytes())] for f in pair])
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_role("link", name="PR 8899")).to_be_visible()
        page.get_by_label("Wrap").first.check()
        assert_lines_join_each_record_to_itself(page)


def test_a_link_from_another_site_arrives_signed_in(site, project, page):
    job = site.url + project.store([differing("flaky.hlsl")])
    home = sign_in(page, f"{site.url}/", project.token)
    page.goto(f'data:text/html,<a href="{job}/builds/1">See what differs</a>')
    page.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    assert page.url == f"{home}{job.removeprefix(site.url)}/builds/1"


def test_no_page_is_wider_than_a_phone(site, project, page):
    builds = [differing("shaders/" + "long" * 60), hostile(), failed("broken")]
    job = project.store(builds, diagnosis=DIAGNOSIS, branch="long" * 60, commit="f" * 40)
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, f"{site.url}/", project.token)
    others = [f"/problems/{builds[0].problem}", f"{job}/changes", "/compare", "/workers"]
    for path in ["/", "/jobs", job, *(f"{job}/builds/{n}" for n in "123"), *others]:
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_phone_shows_branch_commit_and_impact(site, project, page):
    job = project.store([differing("flaky.hlsl")], branch="topic", commit="c0ffee")
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, f"{site.url}/jobs", project.token)
    for word in ("topic", "c0ffee"):
        assert word in page.locator("table").inner_text()
    page.goto(site.url + job)
    assert "debug" in page.locator("#build-list").inner_text()


def test_signing_in_keeps_the_anchor(site, project, page):
    wanted = f"{project.store([reproducible('a')])}?search=a#builds"
    assert sign_in(page, site.url + wanted, project.token) + wanted == page.url


def test_two_tabs_each_stay_in_their_own_project(site, project, other_project, page):
    with site.database.writing() as session:
        token = tokens.create(session, TokenKind.WRITE, project.name, further=[other_project.name])
    for each, name in [(project, "ours"), (other_project, "theirs")]:
        for branch in ("main", name):
            each.store([differing(f"{name}.hlsl")], branch=branch)
    files = {"a": ("ours.bin", b"1"), "b": ("b.bin", b"2")}
    comparison = project.visit.act("/compare", files=files).headers["Location"]
    home = sign_in(page, f"{site.url}/jobs", token)
    second, third = page.context.new_page(), page.context.new_page()
    third.goto(home + comparison)
    second.goto(home)
    second.get_by_label("Switch project").click()
    second.get_by_role("link", name=other_project.name).click()
    expect(second.get_by_text("theirs.hlsl")).to_be_visible()

    page.get_by_label("Branch").select_option("ours")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Switch project")).to_have_text(project.name)
    with third.expect_download() as download:
        third.get_by_role("link", name="ours.bin").click()
    assert download.value.path().read_bytes() == b"1"


def test_a_branchs_fault_is_found_acknowledged_and_compared_with_main(site, project, page):
    project.store([differing("a.c"), reproducible("hud.c")], branch="main", commit="one")
    for day, commit in enumerate(["two", "three"], 1):
        builds = [differing("a.c"), differing("hud.c")]
        project.store(builds, branch="topic", commit=commit, created_at=NOW + timedelta(day))
    sign_in(page, f"{site.url}/?branch=topic", project.token)
    expect(page.locator(".arrival")).to_have_text(re.compile(r"hud\.c\s+topic two"))

    page.locator('a[href*="/problems/"]').click()
    for count, note in enumerate(["Ticket 7", "Reported upstream"], 1):
        page.get_by_label("Note").fill(note)
        page.keyboard.press("Enter")
        expect(page.locator(".notes li")).to_have_count(count)
    page.get_by_role("button", name="Withdraw").first.click()
    expect(page.locator(".notes li")).to_contain_text(["Reported upstream"])

    page.get_by_role("link", name="Show them in the job").click()
    page.get_by_role("link", name="Changes").click()
    expect(page.locator("#already_there")).to_contain_text("hud.c")
    page.get_by_label("What to compare it with").fill("main")
    page.keyboard.press("Enter")
    expect(page.locator("#new")).to_contain_text("hud.c")


def test_the_project_page_follows_a_job_until_its_problems_are_recorded(site, project, page):
    report = report_of([differing("late.hlsl")], branch="main")
    job = store_results(site.database, project.name, report)
    with site.database.writing() as session:
        row = session.get(JobRow, job)
        row.state, row.stage = JobState.DONE, Stage.DIAGNOSE
        work = {"kind": BatchKind.CONFIRM, "needs": "dxc", "builds": [], "size": 1}
        session.add(Batch(project_id=row.project_id, job_id=job, **work))
    sign_in(page, site.url, project.token)
    expect(page.get_by_text("will be listed once it has looked for causes")).to_be_visible()
    expect(page.locator("main")).to_have_attribute("data-live", "")

    end_job(site.database, job)
    with site.database.writing() as session:
        session.execute(delete(Batch).filter_by(job_id=job))
    expect(page.locator(".arrival")).to_contain_text("late.hlsl")
    expect(page.locator("main")).not_to_have_attribute("data-live", "")


def test_a_live_page_whose_subject_is_gone_says_that(site, project, browser):
    files = {"a": ("a.bin", b"1"), "b": ("b.bin", b"2")}
    comparison = project.visit.act("/compare", files=files).headers["Location"]
    with browser.new_context() as context:
        page = context.new_page()
        sign_in(page, site.url + comparison, project.token)
        with site.database.writing() as session:
            key = comparison.rpartition("/")[2]
            session.execute(delete(Batch).filter_by(comparison_id=key))
            session.execute(delete(ComparisonRow).filter_by(id=key))
        expect(page.get_by_text("no such comparison")).to_be_visible()
        expect(page.get_by_text("The server is not answering")).to_be_hidden()


def test_an_alert_that_slack_refused_is_shown_and_sent_again(site, project, page):
    with Webhook() as slack:
        slack.answers = [(410, "channel_is_archived", {})]
        with site.database.writing() as session:
            tokens.find(session, project.token).project.slack_webhook = slack.url
        project.store([differing("a")], created_at=now())
        sign_in(page, site.url, project.token)
        expect(page.get_by_text("410 channel_is_archived")).to_be_visible()
        page.get_by_role("button", name="Send again now").click()
        until(lambda: slack.accepted, "the alert")
        expect(page.get_by_text("not reached Slack")).to_be_hidden()


def test_a_published_rebuild_shows_the_way_from_its_fault_to_what_ships(
    site, project, page, tmp_path
):
    rules = "app: id.h\n\tcat id.h > app\nid.h:\n\tcat /proc/sys/kernel/random/uuid > id.h\n"
    (tmp_path / "Makefile").write_text(rules)
    env = {"SHADERAUDIT_URL": site.url, "SHADERAUDIT_TOKEN": project.token}
    options = ["--publish", "--branch=main", "--diagnosis-seconds=0"]
    for commit in ("one", "two"):
        words = ["rebuild", *options, f"--commit={commit}", "--", tool("make")]
        done = shaderaudit(*words, cwd=tmp_path, env=env)
        assert done.returncode == 1, done.stderr

    sign_in(page, site.url, project.token)
    expect(page.locator(".arrival")).to_have_text(re.compile(r"main one"))
    page.locator('a[href*="/problems/"]').click()
    page.get_by_role("link", name="See what differs").click()
    expect(page.locator(".chain li")).to_contain_text(["id.h", "app"])


def test_a_live_page_says_when_the_server_is_away_and_when_it_is_back(site, project, browser):
    with browser.new_context() as context:
        context.set_default_timeout(150_000)
        page = context.new_page()
        sign_in(page, f"{site.url}/workers", project.token)
        notice = page.get_by_text("The server is not answering")
        expect(notice).to_be_hidden()
        context.set_offline(True)
        expect(notice).to_be_visible()
        context.set_offline(False)
        expect(notice).to_be_hidden()


def test_the_html_report_draws_its_picture_with_no_other_file(tmp_path, page):
    file = tmp_path / "report.html"
    file.write_text("".join(render(report_of([differing("flaky.hlsl")]))), "utf-8")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(file.as_uri())
    assert_lines_join_each_record_to_itself(page)
    assert requested == [file.as_uri()]
