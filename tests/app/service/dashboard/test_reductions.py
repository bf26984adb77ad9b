import io
import zipfile

from sqlalchemy import select

from app.service.store.tables import Batch, ReductionRow, TokenKind
from tests.support.dashboard import Visit, assert_inert
from tests.support.jobs import add_script, spec
from tests.support.reports import differing
from tests.support.servers import Stack, until
from workers.model.diagnosis import Reduction, ReductionOutcome

FLAKY = 'if grep -q "<script>" "$1"; then cat /proc/sys/kernel/random/uuid; fi > "$3"'
FILES = {"a.c": 'int spare;\nchar *secret = "<script>";\n', "calm.c": "int calm;\n"}


def test_the_button_queues_one_reduction_and_the_page_then_shows_the_small_source(tmp_path):
    with Stack(tmp_path, embedded=False) as stack:
        add_script(stack.env, tmp_path / "flaky", FLAKY)
        worker = stack.add_worker()
        job = stack.submit(
            spec(*({"command": f"flaky {name} -o a.out"} for name in FILES), extra_runs=0), FILES
        )
        stack.wait(job)
        worker.stop()
        flaky, calm = (f"/jobs/{job}/builds/{number}" for number in (1, 2))
        visit = Visit(stack.url, stack.token())
        reader = Visit(stack.url, stack.token(kind=TokenKind.READ))
        stranger = Visit(stack.url, stack.token("another"))
        assert "Reduce" in visit.read(flaky).text
        assert "Reduce" not in visit.read(calm).text + reader.read(flaky).text
        refused = [(visit, calm), (reader, flaky), (stranger, flaky)]
        assert [who.act(f"{path}/reduce").status_code for who, path in refused] == [409, 403, 404]

        for _ in range(2):
            assert visit.post(
                f"{flaky}/reduce", data={"csrf": visit.csrf, "obfuscate": "on"}
            ).is_redirect
        with stack.database.reading() as session:
            assert session.scalars(select(Batch.kind)).all() == ["reduce"]
        assert "data-live" in visit.get(flaky).text
        assert stack.status(job)["state"] == "done"

        stack.add_worker()
        until(lambda: "Reduce again" in visit.read(flaky).text, "the reduction", 200)
        page = reader.read(flaky)
        assert "2 lines down to 1" in page.text
        assert '"<script>"' in page.text and "had to stay: script" in page.text
        assert_inert(visit.get(flaky).text)
        link = next(link for link in page.links() if "reduced.zip" in link)
        with zipfile.ZipFile(io.BytesIO(reader.get(link).content)) as folder:
            assert b"secret" not in folder.read("reduced/input.c")
            assert "reduced/report.md" in folder.namelist()


def test_a_reduction_says_which_options_it_needs_to_differ(site, project):
    job = project.store([differing("a")])
    counts = dict.fromkeys(["original_line_count", "line_count", "candidate_count"], 1)
    found = Reduction(
        problem="p",
        finished=True,
        obfuscated=False,
        kept=[],
        compile_count=2,
        vary=["path"],
        **counts,
    )
    with site.database.writing() as session:
        key = {"batch_id": int(job[6:13], 16), "job_id": job[6:], "number": 1}
        session.add(ReductionRow(**key, obfuscate=False, outcome=ReductionOutcome(reduction=found)))
    assert "checked with --vary path" in project.visit.read(f"{job}/builds/1").text
