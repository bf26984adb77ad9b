import json

import pytest

from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError
from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.tools import newest

COMPILE = "clang -c a.c"
EPOCH = {"SOURCE_DATE_EPOCH": "7"}


@pytest.mark.parametrize(
    "text",
    [
        f"SOURCE_DATE_EPOCH=7 {COMPILE}",
        f"/usr/bin/env SOURCE_DATE_EPOCH=7 ccache {COMPILE}",
        f"A=1 env -i -- SOURCE_DATE_EPOCH=7 {COMPILE}",
        f"A=1 B=2 env -u A --unset=B SOURCE_DATE_EPOCH=7 {COMPILE}",
        f"cd . && cmake -E env SOURCE_DATE_EPOCH=7 {COMPILE}",
        f"SOURCE_DATE_EPOCH=7 sh -c '{COMPILE}'",
        f"export SOURCE_DATE_EPOCH=7; {COMPILE}",
        f"export SOURCE_DATE_EPOCH=7 A=1 PATH=$PATH:x\nunset A\nB=2 true\n{COMPILE}",
        f'true || set error=1\nset "SOURCE_DATE_EPOCH=7"\n{COMPILE}',
    ],
)
def test_a_line_gives_its_compiler_the_variables_that_a_shell_would(load, text):
    [build] = load({"commands.txt": text}).builds
    assert (build.steps, build.env) == ((tuple(COMPILE.split()),), EPOCH)


def test_every_other_form_has_variables_too(load):
    words = ["env", "SOURCE_DATE_EPOCH=7", *COMPILE.split()]
    jobs = [
        load({}, command=words),
        load({}, Overrides(env=EPOCH), command=COMPILE.split()),
        load({"c.json": json.dumps([{"directory": ".", "arguments": words}])}),
        load({"m.json": json.dumps({"builds": [{"command": words}]})}),
        load({"m.toml": f'[[builds]]\ncommand = "SOURCE_DATE_EPOCH=7 {COMPILE}"'}),
        load({"m.json": json.dumps({"builds": [{"command": COMPILE, "env": EPOCH}]})}),
        load({"m.json": json.dumps({"env": EPOCH, "builds": [{"command": COMPILE}]})}),
    ]
    assert [(job.builds[0].name, job.builds[0].env) for job in jobs] == [("a.c", EPOCH)] * 7


def test_a_builds_variables_lie_over_the_jobs(load):
    spec = {"env": {"A": "1", "B": "1"}, "builds": [{"command": COMPILE, "env": {"B": "2"}}]}
    assert load({"m.json": json.dumps(spec)}).builds[0].env == {"A": "1", "B": "2"}


def test_a_search_path_in_a_variable_is_placed_and_sent(load, root):
    files = {"commands.txt": f"CPATH='{root}/one:two:/usr/include' {COMPILE}"}
    job = load(files | {"one/a.h": "", "two/b.h": "", "three/c.h": ""})
    assert job.builds[0].env == {"CPATH": "/src/one:two:/usr/include"}
    assert job.selection.files == ["one/a.h", "two/b.h"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ({"command": COMPILE, "env": {"A=B": "1"}}, "env"),
        ({"command": COMPILE, "env": {"A": 1}}, r"env\.A` must be .*string"),
        ({"command": f"A={'x' * 40_000} {COMPILE}"}, "variables of a.c cannot be set"),
        ({"command": "A=1"}, "must follow its variables"),
        ({"steps": [f"A=1 {COMPILE}", "opt a.bc"]}, "its steps share their variables"),
    ],
)
def test_bad_variables_are_refused(load, build, message):
    with pytest.raises(SpecError, match=message):
        load({"m.json": json.dumps({"builds": [build]})})


@pytest.mark.parametrize("name", DRIVERS)
def test_a_build_that_fixes_its_date_is_not_blamed_for_the_clock(name, request, root):
    line = f"SOURCE_DATE_EPOCH=7 {newest('clang')} -c a.c"
    write(root, {"commands.txt": line, "a.c": "char made[] = __DATE__ __TIME__;"})
    status, report = Driver(name, request).report("commands.txt", "--vary", "time", cwd=root)
    assert (status, report["builds"][0]["env"]) == (0, EPOCH)
