"""What opens and closes a build's problem on a branch, and when Slack hears of it."""

from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select

from app.model.report import JobState
from app.model.scope import Coverage
from app.service import problems
from app.service.store.tables import Acknowledgement
from tests.support.reports import NOW, SERVER, compared, different, differing, failed, reproducible
from tests.support.slack import words

NAMES = "abcdef"
WORSE = "dxil-constant-changed"
WHY = {"reason": "Reported upstream", "link": "https://bugs.example.com/1"}
WAIVES_A = {"waivers": [{"builds": "a", **WHY}]}


def job(showing="", names=NAMES, pair="dxil-debug-permuted", **fields):
    return [
        differing(n, pair, **fields) if n in showing else reproducible(n, **fields) for n in names
    ]


def end(studio, minute, showing="", names=NAMES, **more):
    """Ends the job that was submitted in that minute."""
    more = {"created_at": NOW + timedelta(minutes=minute), "commit": f"c{minute}"} | more
    return studio.end_job(job(showing, names), **more)


def test_a_new_problem_is_one_message_that_links_to_an_example(studio):
    message = studio.end_job(job("bc"))

    assert message["text"] == "engine: 1 new problem"
    text = words(message)
    assert "Branch `main`" in text
    assert "Commit `4f2a9c1`" in text
    assert "2 nondeterministic, 4 reproducible" in text
    assert "*New* in 2 builds, debug info only" in text
    assert "`b`, `c`" in text
    assert f"<{SERVER}/jobs/{studio.job_id}/builds/2|" in text
    assert "<https://github.com/microsoft/DirectXShaderCompiler/pull/8899|" in text
    assert "<https://ci.example.com/run/7?a=1&amp;b=2|CI run>" in text


def test_a_flaky_fault_that_comes_round_to_unchanged_shaders_stays_quiet(studio):
    studio.end_job(job("ab", inputs="same"), commit="first")

    later = [studio.end_job(job(showing, inputs="same")) for showing in ("cd", "", "e", "abcde")]
    assert later == [None] * 4
    assert [build for _, build, *_ in studio.open_problems()] == list("abcde")


@pytest.mark.parametrize("branch", ["main", "topic"])
def test_a_known_kind_of_fault_that_is_added_to_another_build_is_news_of_its_own(studio, branch):
    end(studio, 1, "a")

    text = words(end(studio, 2, "ab", branch=branch))
    assert "*New* in 1 build" in text and "`b`" in text and "`a`" not in text
    assert f"/jobs/{studio.job_id}/builds/2|" in text
    assert studio.open_problems() == [("main", "a", "c1", 0), (branch, "b", "c2", 0)]


def test_each_branch_and_project_has_its_own_news(studio, webhook):
    studio.add_project("tools", webhook.url)
    studio.end_job(job("a"), branch="topic")

    assert studio.end_job(job("a"), branch="release")
    assert studio.end_job(job("a"), branch=None)
    assert studio.end_job(job("a"), project="tools")
    assert not studio.end_job(job("a"), branch=None)


@pytest.mark.parametrize("ending", [{"showing": ""}, {"showing": "a", "policy": WAIVES_A}])
def test_a_merged_branchs_problem_does_not_return_when_main_fixes_or_waives_it(studio, ending):
    end(studio, 1)
    end(studio, 2, "a", branch="topic")
    end(studio, 3, "a")
    assert studio.open_problems() == [("main", "a", "c3", 0)]
    for minute in range(4, 9):
        end(studio, minute, **ending)
    assert studio.open_problems() == []

    assert end(studio, 9, "a", branch="topic") or ending["showing"]


def test_a_worse_impact_alerts_and_clears_when_the_build_is_back_to_its_known_problem(studio):
    studio.end_job(job("a"))

    message = studio.end_job(job("a", pair=WORSE))
    assert message["text"] == "engine: 1 problem got worse"
    assert "*Worse* (the impact was debug) in 1 build, the code differs" in words(message)

    *quiet, cleared = (studio.end_job(job("a")) for _ in range(5))
    assert quiet == [None] * 4
    assert cleared["text"] == "engine: 1 problem cleared"
    assert "1 known problem" in words(cleared)
    assert studio.open_problems() == [("main", "a", "4f2a9c1", 0)]


def test_a_problem_that_reaches_another_output_is_worse_as_it_is_for_a_baseline(studio):
    base = compared("dxil-debug-permuted")
    in_pdb = replace(base, findings=tuple(replace(f, output="pdb") for f in base.findings))
    studio.end_job([differing("a", comparison=in_pdb)])

    assert "*Worse* (it has reached another output)" in words(studio.end_job([differing("a")]))
    assert not studio.end_job([differing("a", comparison=in_pdb)])
    assert not studio.end_job([differing("a")])


def test_a_problem_that_another_has_replaced_closes_without_being_called_cleared(studio):
    studio.end_job([differing("a", problem="n1-debug-0123456789")])
    studio.end_job([differing("a")], commit="renamed")

    assert [studio.end_job([differing("a")]) for _ in range(5)] == [None] * 5
    assert studio.open_problems() == [("main", "a", "renamed", 0)]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_problem_clears_after_five_clean_jobs_in_a_row_and_is_new_if_it_returns(studio):
    studio.end_job(job("a"))
    assert [studio.end_job(job(showing)) for showing in ("", "", "", "", "a")] == [None] * 5
    assert [studio.end_job(job()) for _ in range(4)] == [None] * 4

    assert "*Cleared* after 5 clean jobs" in words(studio.end_job(job()))
    assert studio.open_problems() == []
    assert studio.end_job(job()) is None
    assert studio.end_job(job("a"))["text"] == "engine: 1 new problem"


def test_a_problem_in_two_shards_clears(studio):
    def commit(minute, showing):
        shards = enumerate(("ace", "bdf"))
        same = {"commit": f"c{minute}", "left_out": 3}
        return [end(studio, 2 * minute + n, showing, names, **same) for n, names in shards]

    commit(1, "ab")
    *quiet, last = (message for minute in range(2, 7) for message in commit(minute, ""))
    assert quiet == [None] * 9 and last["text"] == "engine: 1 problem cleared"
    assert studio.open_problems() == []


def test_only_results_that_could_have_shown_a_problem_count_as_clean(studio):
    end(studio, 1, "ab")
    end(studio, 2, names="cd", left_out=4)
    end(studio, 3, names="a", left_out=5)
    end(studio, 4, branch="release")
    studio.end_job([reproducible("a"), failed("b")])

    assert studio.open_problems() == [("main", "a", "c1", 2), ("main", "b", "c1", 0)]


def test_a_deleted_builds_problem_closes_and_is_no_news_if_the_build_returns(studio):
    end(studio, 1, "ab")
    assert end(studio, 2, "b", names="bcdef") is None
    assert studio.open_problems() == [("main", "b", "c1", 0)]
    assert end(studio, 3, "ab") is None
    assert studio.open_problems() == [("main", "a", "c1", 0), ("main", "b", "c1", 0)]


@pytest.mark.parametrize(
    "other",
    [
        {"names": "uvwxyz"},
        {"names": "bcdef", "left_out": 1},
        {"names": "bcdef", "skipped_count": 1},
        {"names": "bcdef", "commit": "c1"},
        {"names": "bcdef", "partial": True},
        {"names": "bcdef", "published": True},
    ],
    ids=str,
)
def test_a_job_that_may_just_not_have_audited_a_build_does_not_remove_it(studio, other):
    end(studio, 1, "a")
    end(studio, 2, **other)
    assert studio.open_problems() == [("main", "a", "c1", 0)]


def test_a_build_that_five_recorded_builds_lack_is_removed(studio):
    end(studio, 1, "a", partial=True)
    for minute in range(2, 7):
        assert studio.open_problems()
        end(studio, minute, names="bcdef", partial=True)
    assert studio.open_problems() == []


def test_a_build_without_a_result_for_a_month_is_forgotten(studio):
    studio.end_job([differing("renamed")])
    studio.time += timedelta(days=31)

    assert studio.end_job(job()) is None
    assert studio.open_problems() == []


def test_waived_findings_and_comparisons_of_configurations_never_alert(studio):
    assert studio.end_job([differing("a"), different("b"), failed("c")], policy=WAIVES_A) is None
    assert studio.open_problems() == []
    text = words(studio.end_job(job("ab"), policy=WAIVES_A))
    assert "*New* in 1 build" in text
    assert "`a`" not in text


def test_waiving_an_open_problem_closes_it_without_calling_it_cleared(studio):
    studio.end_job(job("ab"))
    policy = {"waivers": [{"problem": differing("a").problem, **WHY}]}

    assert [studio.end_job(job("c"), policy=policy) for _ in range(6)] == [None] * 6
    assert studio.open_problems() == []


def test_problems_are_tracked_without_slack(studio):
    studio.add_project("quiet", None)

    assert end(studio, 1, "a", project="quiet") is None
    assert studio.open_problems() == [("main", "a", "c1", 0)]


def test_problems_with_one_cause_are_one_piece_of_news(studio):
    fault = differing("a").known[0]
    weak = differing("b", "use-list-order", known=[replace(fault, tentative=True)])

    message = studio.end_job([differing("a"), weak, reproducible("c", inputs="same")])
    assert message["text"] == "engine: 1 new problem"
    assert f"May be problem `{weak.problem}`, in 1 build" in words(message)

    scope = differing("c", "dxil-location-scope", known=[fault], inputs="same")
    assert studio.end_job([differing("a"), weak, scope]) is None
    assert len(studio.open_problems()) == 3


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_jobs_count_in_the_order_of_submission(studio):
    end(studio, 5, "a")
    assert end(studio, 3, "a") is None
    end(studio, 2)
    assert studio.open_problems() == [("main", "a", "c3", 0)]

    end(studio, 8)
    end(studio, 7, "a")
    assert studio.open_problems() == [("main", "a", "c3", 1)]


def test_a_late_job_opens_nothing_that_later_ones_have_cleared_waived_or_removed(studio):
    for minute in range(2, 7):
        end(studio, minute)
    assert end(studio, 1, "a") is None
    end(studio, 9, "a", policy=WAIVES_A)
    assert end(studio, 8, "a") is None
    end(studio, 11, names="abcde")
    assert end(studio, 10, "f") is None
    assert studio.open_problems() == []


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_cancelled_job_opens_nothing_but_can_be_the_first_to_show_a_problem(studio, order):
    states = {1: JobState.CANCELLED, 2: JobState.DONE}
    told = {
        minute: end(studio, minute, "ab"[: 3 - minute], state=states[minute]) for minute in order
    }
    assert told[2] and not told[1]
    assert studio.open_problems() == [("main", "a", "c1", 0)]


def test_a_problem_whose_waiver_ends_is_as_old_as_it_was_but_one_that_returns_is_not(studio):
    end(studio, 1, "a")
    for minute in range(2, 7):
        end(studio, minute)
    end(studio, 7, "a")
    end(studio, 8, "a", policy=WAIVES_A)
    assert end(studio, 9, "a")["text"] == "engine: 1 new problem"
    assert studio.open_problems() == [("main", "a", "c7", 0)]


def test_a_rerun_neither_opens_nor_clears(studio):
    assert end(studio, 1, "a", rerun_of="old") is None
    end(studio, 2, "a")
    end(studio, 3, rerun_of="old")
    assert studio.open_problems() == [("main", "a", "c2", 0)]


def test_a_clients_pass_does_not_clear_what_a_worker_saw(studio):
    end(studio, 1, "a")
    end(studio, 2, published=True)
    assert studio.open_problems() == [("main", "a", "c1", 0)]


def test_only_a_rebuild_clears_or_removes_what_a_rebuild_saw(studio):
    whole = {"published": True, "coverage": Coverage(runs=2, files=9)}
    message = studio.end_job(job("ab", chain=["gen.py", "slots.h", "viewer"]), **whole)
    assert "*New* in 2 commands" in words(message)
    assert "Reaches `gen.py → slots.h → viewer`" in words(message)

    studio.end_job(job(names="bcdef"))
    assert [(build, clean) for _, build, _, clean in studio.open_problems()] == [("a", 0), ("b", 0)]
    studio.end_job(job(names="bcdef"), **whole)
    assert [(build, clean) for _, build, _, clean in studio.open_problems()] == [("b", 1)]


def test_a_branch_has_news_only_of_what_it_adds_and_lapses_when_idle(studio):
    studio.end_job(job("a", inputs="same"))
    assert studio.end_job(job("ab", inputs="same"), branch="topic") is None
    assert studio.end_job([differing("z", WORSE)], branch="topic")["text"].endswith("new problem")

    def after(days):
        studio.time += timedelta(days=days)
        with studio.database.writing() as session:
            problems.lapse_idle(session, 1)
        return [(branch, build) for branch, build, *_ in studio.open_problems()]

    assert after(29) == [("main", "a"), ("topic", "z")]
    assert after(2) == [("main", "a")]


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
