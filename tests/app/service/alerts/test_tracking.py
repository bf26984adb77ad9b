from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.reports import SERVER, different, differing, failed, reproducible
from tests.support.slack import words

NAMES = "abcdef"
OLD_ID = "n1-debug-0123456789"
WORSE = "dxil-constant-changed"
WHY = {"reason": "Reported upstream", "link": "https://bugs.example.com/1"}


def job(showing="", names=NAMES, pair="dxil-debug-permuted"):
    return [differing(n, pair) if n in showing else reproducible(n) for n in names]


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


def test_a_known_problem_stays_quiet_though_other_shaders_show_it(studio):
    studio.end_job(job("ab"), commit="first")

    assert [studio.end_job(job(showing)) for showing in ("cd", "", "e", "abcde")] == [None] * 4
    (problem,) = studio.open_problems()
    assert (problem.first_commit, problem.last_job_id) == ("first", studio.job_id)
    assert sorted(problem.builds) == list("abcde")


def test_each_branch_and_project_has_its_own_news(studio, webhook):
    studio.add_project("tools", webhook.url)
    studio.end_job(job("a"), branch="topic")

    assert studio.end_job(job("a"), branch="release")
    assert studio.end_job(job("a"), branch=None)
    assert studio.end_job(job("a"), project="tools")
    assert not studio.end_job(job("a"), branch=None)


def test_a_worse_impact_alerts_and_clears_when_the_build_is_back_to_its_known_problem(studio):
    studio.end_job(job("a"))

    message = studio.end_job(job("a", pair=WORSE))
    assert message["text"] == "engine: 1 problem got worse"
    assert "*Worse* (the impact was debug) in 1 build, the code differs" in words(message)

    *quiet, cleared = (studio.end_job(job("a")) for _ in range(5))
    assert quiet == [None] * 4
    assert cleared["text"] == "engine: 1 problem cleared"
    assert "1 known problem" in words(cleared)
    assert [problem.impact for problem in studio.open_problems()] == ["debug"]


def test_a_leap_in_the_number_of_builds_alerts_once(studio):
    def showing(count):
        return studio.end_job([differing(f"s{n}") for n in range(count)])

    showing(2)
    assert showing(9) is None
    assert "*Worse* (it was in at most 9 builds) in 40 builds" in words(showing(40))
    assert [showing(3), showing(50)] == [None, None]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_problem_clears_after_five_clean_jobs_in_a_row_and_is_new_if_it_returns(studio):
    studio.end_job(job("a"))
    assert [studio.end_job(job(showing)) for showing in ("", "", "", "", "b")] == [None] * 5
    assert [studio.end_job(job()) for _ in range(4)] == [None] * 4

    assert "*Cleared* after 5 clean jobs" in words(studio.end_job(job()))
    assert studio.open_problems() == []
    assert studio.end_job(job()) is None
    assert studio.end_job(job("a"))["text"] == "engine: 1 new problem"


def test_only_jobs_that_could_have_shown_a_problem_count_as_clean(studio):
    studio.end_job(job("ab"))
    studio.end_job(job())

    studio.end_job(job(names="cd"))
    studio.end_job(job(names="a"))
    studio.end_job(job(), branch="release")
    studio.end_job([reproducible("a"), failed("b")])
    studio.end_job(job("a", pair=WORSE))

    assert {p.impact: p.clean_jobs for p in studio.open_problems()} == {"debug": 1, "code": 0}


def test_builds_that_are_gone_for_a_month_stop_holding_a_problem_open(studio):
    studio.end_job([differing("a"), differing("deleted"), differing("renamed", WORSE)])
    studio.time += timedelta(days=31)

    *quiet, cleared = (studio.end_job(job()) for _ in range(5))

    assert quiet == [None] * 4
    assert cleared["text"] == "engine: 1 problem cleared"
    assert studio.open_problems() == []


def test_waived_findings_and_comparisons_of_configurations_never_alert(studio):
    policy = {"waivers": [{"builds": "a", **WHY}]}

    assert studio.end_job([differing("a"), different("b"), failed("c")], policy=policy) is None
    assert studio.open_problems() == []
    text = words(studio.end_job(job("ab"), policy=policy))
    assert "*New* in 1 build" in text
    assert "`a`" not in text


def test_waiving_an_open_problem_closes_it_without_calling_it_cleared(studio):
    studio.end_job(job("ab"))
    policy = {"waivers": [{"problem": differing("a").problem, **WHY}]}

    assert [studio.end_job(job("c"), policy=policy) for _ in range(6)] == [None] * 6
    assert studio.open_problems() == []


def test_problems_are_tracked_without_slack(studio):
    studio.add_project("quiet", None)

    assert studio.end_job(job("a"), project="quiet") is None
    assert [problem.builds for problem in studio.open_problems()] == [["a"]]


def test_problems_with_one_cause_are_one_piece_of_news(studio):
    fault = differing("a").known[0]
    weak = differing("b", "use-list-order", known=[replace(fault, tentative=True)])

    message = studio.end_job([differing("a"), weak])
    assert message["text"] == "engine: 1 new problem"
    assert f"May be problem `{weak.problem}`, in 1 build" in words(message)

    scope = differing("c", "dxil-location-scope", known=[fault])
    assert studio.end_job([differing("a"), scope]) is None
    assert len(studio.open_problems()) == 3


def renamed():
    """Gives a build whose problem had the id `OLD_ID` in an earlier release."""
    return [differing("a", former_problems=[OLD_ID])]


def test_an_open_problem_follows_its_new_id(studio):
    studio.end_job([differing("a", problem=OLD_ID)], commit="first")
    assert studio.end_job(renamed()) is None
    (problem,) = studio.open_problems()
    assert (problem.problem, problem.first_commit) == (renamed()[0].problem, "first")

    studio.end_job(renamed(), policy={"waivers": [{"problem": OLD_ID, **WHY}]})
    assert studio.open_problems() == []


def test_first_seen_goes_back_to_a_job_that_gave_a_former_id(studio):
    waived = {"waivers": [{"problem": OLD_ID, **WHY}]}
    studio.end_job([differing("a", problem=OLD_ID)], commit="first", policy=waived)
    studio.end_job(renamed())
    assert [problem.first_commit for problem in studio.open_problems()] == ["first"]
