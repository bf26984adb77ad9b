"""What was dropped or rewritten reaches the report, and a cut list says that it is cut."""

import json

from app.client.remote import spec_pieces
from app.inputs.job import MAX_WARNINGS, Overrides
from app.inputs.spec.document import JobOptions
from app.inputs.spec.parse import parse_json
from app.job import tally
from app.model.report import judged
from app.policy import Policy
from app.reports import note_text
from tests.support.projects import write
from tests.support.reports import NOW, reproducible

LINES = {"commands.txt": "clang -c a.c\ncp a.o b.o"}


def test_the_summary_starts_with_what_the_client_dropped(load, root):
    headers = [f"h{n}.h" for n in range(MAX_WARNINGS + 2)]
    write(root.parent, dict.fromkeys(headers, ""))
    source = "".join(f'#include "../{name}"\n' for name in headers)
    job = load(LINES | {"a.c": source}, Overrides(toolchain="dxc"))

    sent = parse_json("".join(spec_pieces(job)).encode()).options()
    first, *warnings, last = tally.start(sent, 1, NOW).notes
    assert first == "No command runs a compiler of the family of --toolchain dxc."
    assert (len(warnings), last) == (MAX_WARNINGS, "And 2 more warnings.")


def test_a_spec_with_nothing_to_note_lacks_the_key_that_older_services_refuse(load):
    assert "notes" not in json.loads("".join(spec_pieces(load(LINES))))


def test_the_builds_notes_never_push_out_the_jobs_and_say_that_there_are_more():
    options = JobOptions(notes=["Zero files were dropped."])
    summary = tally.start(options, 30, NOW)
    for number in range(1, 31):
        result = reproducible(f"s{number}", notes=[f"Note {number % 25}."])
        tally.add(summary, judged(result, number, Policy(), NOW.date()), job_notes=options.notes)
    first, *notes, last = note_text.of_job(summary)
    assert ([first], len(notes)) == (options.notes, tally.MAX_NOTES)
    assert last.startswith("The builds have more notes than these")
