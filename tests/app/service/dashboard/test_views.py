"""The layouts behind the picture, the marks, the strip and the chart."""

from hypothesis import given
from hypothesis import strategies as st

from app.reports.web import findings, permutation, rendering
from app.reports.web.findings import marked, marked_diff, with_names
from app.service.dashboard import chart
from bitcode.comparison import Comparison, Impact, Part, PartStatus, Row
from tests.support.reports import DXC, compared, differing, failed, report_of, reproducible


def marks(pieces):
    return [text for text, marked in pieces if marked]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.booleans()), min_size=1))
def test_each_line_joins_a_record_to_itself_in_columns_that_rise(places):
    rows = [Row(str(n), str(n), *place) for n, place in enumerate(places)]
    picture = permutation.draw(rows)
    ends = [(picture.a[int(link.start)], picture.b[int(link.end)]) for link in picture.links]
    assert all(a.text == b.text for a, b in ends)
    assert sorted((a.index, b.index, a.hue is None) for a, b in ends) == sorted(places)
    for column in (picture.a, picture.b):
        indexes = [getattr(each, "index", each) for each in column if each is not None]
        assert indexes == sorted(indexes)


def test_a_lone_move_has_a_slope_and_a_block_has_one_colour():
    [link] = permutation.draw([Row("x", "x", 132, 134)]).links
    assert link.end > link.start
    block = permutation.draw([Row("x", "x", 0, 1), Row("y", "y", 1, 2), Row("z", "z", 2, 0)])
    assert [record.hue for record in block.a] == [0, 0, 1]


def test_rows_without_places_make_no_picture():
    assert permutation.draw([Row("a, b", "b, a")]) is None


def test_records_wrap_when_only_their_ends_tell_them_apart():
    def needs_lines(*texts):
        return permutation.draw([Row(t, t, n, n) for n, t in enumerate(texts)]).needs_lines

    assert needs_lines("x" * 80 + "a", "x" * 80 + "b")
    assert not needs_lines("a" + "x" * 80, "b" + "x" * 80)


@given(st.text(), st.text())
def test_marking_keeps_the_text_and_leaves_only_what_is_shared(a, b):
    left, right = marked(a, b)
    assert ["".join(text for text, _ in side) for side in (left, right)] == [a, b]
    assert (
        len({"".join(text for text, marked in side if not marked) for side in (left, right)}) == 1
    )


def test_a_number_is_marked_whole():
    left, right = marked("fmul %3, 1.5e+00", "fmul %3, 1.25e-01")
    assert (marks(left), marks(right)) == (["1.5e+00"], ["1.25e-01"])


def test_a_diffs_lines_are_marked_against_their_counterparts():
    lines = marked_diff(["@@", "-a = 1", "-b = 2", "+a = 3", "+b = 4", " c", "+d", ""])
    assert [marks(pieces) for _, pieces in lines] == [[], ["1"], ["2"], ["3"], ["4"], [], [], []]


def test_only_whole_names_are_marked():
    assert marks(with_names("call f(idx, id, a+b)", ["id", "a+b", ""])) == ["id", "a+b"]


def test_a_change_of_code_comes_before_any_picture_and_a_repeated_picture_is_folded():
    selection = findings.select(compared("dxil-permuted-and-changed"), 0, 50, 2000)
    assert selection.findings[0].impact is Impact.CODE
    folded = {f.record: fold for f, fold in selection.with_folds() if f.kind == "permuted"}
    assert folded["DEBUG_LOC"] and not folded["INST_CALL"]


def test_a_strip_that_is_cut_short_keeps_the_parts_that_differ():
    same = [Part(str(n), PartStatus.IDENTICAL, 8, 8) for n in range(100)]
    last = Part("ILDB", PartStatus.DIFFERENT, 9000, 9000)
    [strip] = findings.strips(Comparison(False, Impact.DEBUG, (*same, last)))
    assert strip.parts[-1] == (last, 6) and len(strip.parts) + strip.left == 101


def test_the_chart_skips_what_did_not_compile_and_marks_only_a_new_digest():
    newer = [DXC.model_copy(update={"digest": "f" * 64})]
    jobs = [
        [reproducible("a"), failed("b")],
        [failed("b")],
        [reproducible("a", toolchains=[DXC.model_copy(update={"name": "other"})])],
        [differing("a", toolchains=newer), reproducible("b", toolchains=newer)],
        [reproducible("a", toolchains=newer)],
    ]
    points = chart.draw(report_of(job).summary for job in jobs).points
    assert [(p.share, len(p.changes)) for p in points] == [(1, 0), (1, 0), (0.5, 1), (1, 0)]


def test_a_few_builds_in_thousands_still_show():
    summary = report_of([]).summary
    summary.counts = {"reproducible": 2500, "nondeterministic": 3}
    assert chart.draw([summary]).points[0].y > 50
    assert [rendering.percent(share) for share in (1, 0.99999, 0.29)] == ["100%", "99.99%", "29%"]
