"""What stays true of a branch when its jobs end in any order, and of branches beside it."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from app.model.report import JobState
from app.service.alerts import branches
from app.service.store.tables import Acknowledgement
from tests.app.service.alerts.test_tracking import WHY, WORSE, job
from tests.support.reports import NOW, differing


def end(studio, minute, showing="", **more):
    """Ends the job that was submitted in that minute."""
    submitted = NOW + timedelta(minutes=minute)
    return studio.end_job(job(showing), created_at=submitted, commit=f"c{minute}", **more)


def state(studio):
    return [(p.first_commit, p.clean_jobs, p.current_builds) for p in studio.open_problems()]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_jobs_count_in_the_order_of_submission(studio):
    end(studio, 5, "a")
    assert end(studio, 3, "b") is None
    end(studio, 2)
    assert state(studio) == [("c3", 0, ["a"])]

    end(studio, 8)
    end(studio, 7, "a")
    assert state(studio) == [("c3", 1, [])]


def test_a_late_job_opens_nothing_that_later_ones_have_cleared_or_waived(studio):
    for minute in range(2, 7):
        end(studio, minute)
    assert end(studio, 1, "a") is None
    end(studio, 9, "a", policy={"waivers": [{"builds": "a", **WHY}]})
    assert end(studio, 8, "a") is None
    assert state(studio) == []


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_cancelled_job_can_be_the_first_to_show_a_problem(studio, order):
    for minute in order:
        end(studio, minute, "a", state=JobState.CANCELLED if minute == 1 else JobState.DONE)
    assert state(studio) == [("c1", 0, ["a"])]


def test_a_problem_whose_waiver_ends_is_as_old_as_it_was_but_one_that_returns_is_not(studio):
    end(studio, 1, "a")
    for minute in range(2, 7):
        end(studio, minute)
    end(studio, 7, "a")
    end(studio, 8, "a", policy={"waivers": [{"builds": "a", **WHY}]})
    assert end(studio, 9, "a")["text"] == "engine: 1 new problem"
    assert state(studio) == [("c7", 0, ["a"])]


def test_a_rerun_neither_opens_nor_clears(studio):
    assert end(studio, 1, "a", rerun_of="old") is None
    end(studio, 2, "a")
    end(studio, 3, rerun_of="old")
    assert state(studio) == [("c2", 0, ["a"])]


def test_a_clients_pass_does_not_clear_what_a_worker_saw(studio):
    end(studio, 1, "a")
    end(studio, 2, published=True)
    assert state(studio) == [("c1", 0, ["a"])]


def test_a_problem_lists_only_the_builds_that_have_not_got_better(studio):
    studio.end_job(job("abc"))
    studio.end_job(job("a", names="ab"))
    assert studio.open_problems()[0].current_builds == ["a", "c"]


def test_a_branch_has_news_only_of_what_it_adds_and_lapses_when_idle(studio):
    studio.end_job(job("a"))
    assert studio.end_job(job("ab"), branch="topic") is None
    assert studio.end_job([differing("z", WORSE)], branch="topic")["text"].endswith("new problem")
    spread = [differing(f"s{n}") for n in range(20)]
    assert studio.end_job(spread, branch="wide")["text"].endswith("got worse")

    def after(days):
        studio.time += timedelta(days=days)
        with studio.database.writing() as session:
            branches.lapse_idle(session, 1)
            return sorted(row.branch for row in session.scalars(branches.own_problems(session, 1)))

    assert after(29) == ["main", "topic", "wide"]
    assert after(2) == ["main"]


def test_an_acknowledged_problem_is_quiet_until_it_has_closed(studio):
    studio.end_job(job("a"), branch="topic")
    with studio.database.writing() as session:
        known = {"problem": differing("a").problem, "note": "Known", "author": "ci"}
        session.add(Acknowledgement(project_id=1, **known))

    assert studio.end_job(job("a"), branch="other") is None
    for branch in ["topic", "other"] * 5:
        studio.end_job(job(), branch=branch)
    with studio.database.reading() as session:
        assert not session.scalar(select(Acknowledgement))
    assert studio.end_job(job("a"))["text"] == "engine: 1 new problem"
