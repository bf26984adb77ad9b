"""A result holds a list of differences, of which the fields in JSON are views."""

from tests.support.reports import differing, reproducible
from workers.model.results import BuildResult, Difference


def test_the_list_survives_json_which_holds_each_comparison_once():
    result = differing("a")
    stale = Difference(problem="s1-code-0", comparison=differing("b").comparison)
    result.set_differences([*result.differences, stale, Difference(problem="n1-code-1")])
    document = result.model_dump(mode="json")
    assert ("differences" in document, document["other_problems"]) == (
        False,
        ["s1-code-0", "n1-code-1"],
    )
    assert BuildResult.model_validate_json(result.model_dump_json()) == result


def test_a_copy_with_another_view_has_other_differences():
    result = differing("a")
    copy = reproducible("a").model_copy(
        update={"problem": result.problem, "comparison": result.comparison, "known": result.known}
    )
    assert copy.differences == result.differences
    copy.known = []
    assert (copy.differences[0].known, bool(result.known)) == ([], True)
