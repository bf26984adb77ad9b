"""The dashboard in Chromium, with a real worker and compiler behind it."""

import hashlib

import pytest
from playwright.sync_api import expect

from app.reports.forms.html import render
from tests.support.dashboard import chromium
from tests.support.reports import DIAGNOSIS, differing, failed, hostile, report_of, reproducible
from tests.support.servers import Stack
from tests.support.tools import PAIRS, tool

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
    page.goto(url)
    page.get_by_label("token").fill(token)
    page.keyboard.press("Enter")
    page.wait_for_url(url)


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
    sign_in(page, f"{site.url}/", project.token)
    page.goto(f'data:text/html,<a href="{job}/builds/1">See what differs</a>')
    page.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    assert page.url == f"{job}/builds/1"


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
    wanted = f"{site.url}{project.store([reproducible('a')])}?search=a#builds"
    sign_in(page, wanted, project.token)
    assert page.url == wanted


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
