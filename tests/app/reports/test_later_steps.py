"""No report calls the code identical where a later step can make other code of it."""

import pytest

from app.reports.forms import Format
from tests.support.reports import differing, report_of
from tests.support.tools import PAIRS, shaderaudit

WITH_HEADLINES = [Format.TEXT, Format.MARKDOWN, Format.HTML, Format.JUNIT, Format.SARIF]


def rendered(form, *pairs):
    builds = [differing(f"{pair}.c", pair, problem="n1-debug-0123456789") for pair in pairs]
    return " ".join("".join(Format(form).render(report_of(builds))).split())


@pytest.mark.parametrize("form", WITH_HEADLINES)
@pytest.mark.parametrize(
    ("pair", "impact"), [("clang-build-path", "debug info"), ("use-list-order", "encoding")]
)
def test_the_headline_warns(form, pair, impact):
    text = rendered(form, pair)
    assert f"{impact} only, but it can change a later step" in text
    assert "code is identical" not in text


def test_one_such_build_is_enough_for_its_problem():
    assert "code is identical" in rendered(Format.TEXT, "debug-info-added")
    assert "code is identical" not in rendered(Format.TEXT, "debug-info-added", "clang-build-path")


def test_diff_warns():
    done = shaderaudit("diff", "a.bc", "b.bc", cwd=PAIRS / "clang-build-path")
    assert done.stdout.splitlines()[0].endswith("debug info only, but it can change a later step")
