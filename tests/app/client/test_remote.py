from types import SimpleNamespace

from app.client import remote


def test_a_baseline_is_found_behind_a_page_of_published_jobs(monkeypatch):
    jobs = [SimpleNamespace(id=n, rerun_of=None, published=n <= 150) for n in range(1, 153)]

    def page(_, after, limit, **filters):
        return jobs[after or 0 :][:limit]

    monkeypatch.setattr(remote, "list_jobs", page)
    assert [job.id for job in remote.finished_jobs(None, "main")] == [151, 152]
