import re

import pytest

from tests.support.reports import HOSTILE, SERVER, differing, hostile, reproducible
from tests.support.slack import texts, words


@pytest.mark.parametrize("problems", [1, 200])
def test_two_thousand_findings_make_one_valid_message(studio, webhook, problems):
    studio.end_job(
        [differing(f"s{n}.hlsl", problem=f"n1-debug-{n % problems}") for n in range(2000)]
    )
    studio.deliver()

    (message,) = webhook.accepted
    assert "2,000 nondeterministic" in words(message)
    assert ("and 1,997 more" if problems == 1 else "195 more new or worse") in words(message)


@pytest.mark.parametrize("filler", ["&", "😀", "\x1b"])
def test_the_longest_names_fit(studio, webhook, filler):
    project = "w" * 100
    studio.add_project(project, webhook.url + "/other")
    names = [f"{n}{filler * 490}" for n in range(60)]
    where = {"project": project, "branch": filler * 500, "commit": filler * 500}
    studio.end_job(
        [differing(n, problem=f"n1-debug-a{i % 6}") for i, n in enumerate(names)], **where
    )
    clean = list(map(reproducible, names))
    for _ in range(4):
        studio.end_job(clean, **where)
    new = [differing(f"x{n}", problem=f"n1-debug-b{i % 6}") for i, n in enumerate(names)]
    studio.end_job(clean + new, **where)
    studio.deliver()
    studio.deliver(after=1)

    assert webhook.accepted[1]["text"].endswith("6 new problems, 6 problems cleared")


def test_users_text_can_neither_ping_nor_link_nor_format(studio):
    names = [HOSTILE, "` <!here> <@U123> `", "<https://evil.example|safe>"]
    message = studio.end_job(list(map(hostile, names)), branch=HOSTILE, commit="<!channel>")

    text = words(message)
    assert "&lt;!channel&gt;" in text
    for control in re.findall("<[^>]*>", text):
        assert control.startswith((f"<{SERVER}/jobs/", "<https://ci.example.com/"))
    outside_code = re.sub("`[^`\n]*`", "", text)
    assert not re.search(r"`|@here|\*b\*|evil|forged", outside_code)
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)
    assert all(each["type"] == "plain_text" or each["verbatim"] for each in texts(message))
