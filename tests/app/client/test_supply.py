"""A file that the user has is never quietly absent from the sandbox."""

import pytest

from app.client import supply
from app.inputs.selection import Needs, select, widen
from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write

OPTIONAL = """#define TEXT(x) #x
#define NAME(x) TEXT(x)
#if __has_include(NAME({0}))
#include NAME({0})
#endif
int level;
"""
STAMP = "const char *built = __DATE__;\n"
QUICK = "diagnosis_seconds = 0\nsuspect_runs = 0\n"


@pytest.fixture(params=DRIVERS)
def driver(request):
    return Driver(request.param, request)


def manifest(**commands):
    return QUICK + "".join(
        f"[[builds]]\nname = '{n}'\ncommand = '{c}'\n" for n, c in commands.items()
    )


def test_what_a_run_looks_for_is_supplied_or_named(driver, tmp_path):
    root = tmp_path / "game"
    files = {
        "optional.c": OPTIONAL.format("stamp.ver"),
        "stamp.ver": STAMP,
        "flag.c": "#include <cfg.h>",
        "over/cfg.h": STAMP,
        "default/cfg.h": "",
        "embed.s": '.incbin ".blob"',
        ".blob": "data",
        "src/once.c": '#include "s.h"\n#include <lib/s.h>\nstruct S s;',
        "src/s.h": "#pragma once\nstruct S { int x; };",
        "above.c": OPTIONAL.format("../beside.ver"),
        "../beside.ver": STAMP,
        "excluded.c": OPTIONAL.format("left.out"),
        "left.out": STAMP,
        "linked.c": OPTIONAL.format("sdk.ver"),
        "nothing.c": OPTIONAL.format(".cache/none.h"),
        ".cache/other": "",
        "include/.keep": "",
        "shaderaudit.toml": manifest(
            optional="clang -c optional.c",
            flag="clang -Wp,-Iover -idirafter default -c flag.c",
            embed="clang -c embed.s",
            once="clang -Iinclude -c src/once.c",
            above="clang -c above.c",
            excluded="clang -c excluded.c",
            linked="clang -c linked.c",
            nothing="clang -c nothing.c",
        ),
    }
    write(root, files)
    (root / "include/lib").symlink_to("../src")
    (root / "sdk.ver").symlink_to("../beside.ver")

    _, report = driver.report("--exclude", "*.out", cwd=root)

    builds = {build["name"]: build for build in report["builds"]}
    assert {name: build["verdict"] for name, build in builds.items()} == {
        "optional": "nondeterministic",
        "flag": "nondeterministic",
        "embed": "reproducible",
        "once": "reproducible",
        "above": "error",
        "excluded": "error",
        # Only --upload sends the service a file from outside the root.
        "linked": "nondeterministic" if driver.name == "check" else "error",
        "nothing": "reproducible",
    }
    assert "beside.ver outside the source root" in builds["above"]["message"]
    assert '--upload "left.out"' in builds["excluded"]["message"]


def test_a_supplied_file_is_part_of_the_identity(tmp_path, request):
    check, root = Driver("check", request), tmp_path / "game"
    write(root, {"a.c": OPTIONAL.format("a.ver"), "shaderaudit.toml": manifest(a="clang -c a.c")})
    reused = []
    for text in (None, "int one;", "int one;", "int two;"):
        write(root, {"a.ver": text} if text else {})
        reused.append(check.report("--evidence", tmp_path / "kept", cwd=root)[1]["reused"])
    assert reused == [0, 0, 1, 0]


def chosen(root, files):
    write(root, {"a.c": "", **files})
    return select(root, Needs(sources={"a.c"}, directories={"."}), [], [], lambda _: None)


def test_a_hidden_file_goes_only_to_a_run_that_asks_for_it(tmp_path):
    (tmp_path / "innocent.h").symlink_to(".env")
    selection = chosen(tmp_path, {"a.c": '#define CONFIG ".env"', ".env": "KEY=1"})
    assert selection.files == ["a.c"]
    assert widen(selection, ["list:."], follow_links=False).files == ["a.c"]
    assert widen(selection, ["open:.env"], follow_links=False).files == [".env", "a.c"]


def test_a_listing_brings_names_and_no_contents(tmp_path):
    selection = chosen(tmp_path, {"data/keys.json": "secret", "data/more/x": ""})
    assert supply.withheld_names(selection, "/src", ()).covers("list:data")
    listed = widen(selection, ["list:data"], follow_links=False)
    assert (listed.files, listed.stubs) == (["a.c"], {"data/keys.json"})
    for names in (supply.withheld_names(listed, "/src", ()), supply.UserFiles(listed, "/src")):
        assert (names.covers("list:data"), names.covers("open:data/keys.json")) == (False, True)


def test_no_run_is_given_a_signing_key_or_a_hidden_file_from_outside(tmp_path):
    root = tmp_path / "game"
    selection = chosen(root, {"key.pem": "", "../.ssh/id": ""}).barring([root / "key.pem"])
    (root / "id").symlink_to("../.ssh/id")
    assert widen(selection, ["open:key.pem", "open:id"], follow_links=True).files == ["a.c"]


def test_past_the_limit_a_folder_may_hold_anything_until_it_is_asked_about(tmp_path, monkeypatch):
    monkeypatch.setattr(supply, "MAX_MARKS", 40)
    selection = chosen(tmp_path, {f"assets/{n}": "" for n in range(30)})
    names = supply.withheld_names(selection, "/src", ["open:assets/none"])
    asked = ("assets/7", "assets/other", "assets/none", "elsewhere")
    assert [names.covers(f"open:{path}") for path in asked] == [True, True, False, False]
    assert len(names.marks) <= 40
