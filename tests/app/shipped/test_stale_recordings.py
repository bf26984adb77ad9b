"""The sources may have changed since a build was recorded, and no pass may hide that."""

import stat
import subprocess
import zipfile

import pytest

from tests.support.drivers import DRIVERS, Driver
from tests.support.projects import write
from tests.support.tools import shaderaudit

pytestmark = pytest.mark.slow

QUICK = ("--diagnosis-seconds", "0", "--suspect-runs", "0", "builds.json")


def recorded(tmp_path, files, line):
    root = write(tmp_path / "game", files)
    assert (
        shaderaudit("record", "-o", "builds.json", "--", "sh", "-c", line, cwd=root).returncode == 0
    )
    return root


@pytest.mark.parametrize("name", DRIVERS)
def test_a_final_file_is_not_the_same_if_the_sources_no_longer_give_its_input(
    name, tmp_path, request
):
    line = "clang-16 -c -emit-llvm a.c; clang-16 -S a.bc; clang-16 -c a.s"
    root, driver = recorded(tmp_path, {"a.c": "int a = 0;"}, line), Driver(name, request)
    write(root, {"a.c": "int a = 1;"})
    status, report = driver.report("--against-shipped", *QUICK, cwd=root)
    assert (status, report["counts"]) == (1, {"reproducible": 1, "different": 2})
    assert "out of date" in driver(*QUICK, cwd=root).stdout


@pytest.mark.parametrize("folder_existed", [True, False])
def test_a_header_that_appears_earlier_on_the_include_path_is_seen(
    tmp_path, request, folder_existed
):
    files = {"a.c": '#include "v.h"\nchar *v = V;', "late/v.h": '#define V "x"'}
    files |= {"early/other": ""} if folder_existed else {}
    root, check = (
        recorded(tmp_path, files, "clang-16 -Iearly -Ilate -c a.c"),
        Driver("check", request),
    )
    given = ("--evidence", tmp_path / "kept", *QUICK)
    assert [check.report(*given, cwd=root)[1]["run_count"] for _ in range(2)] == [1, 0]
    write(root, {"early/v.h": "#define V __DATE__"})
    assert check.report(*given, cwd=root)[1]["counts"] == {"nondeterministic": 1}


def test_a_file_added_to_a_listed_folder_is_seen_but_not_a_later_output(tmp_path, request):
    tar = "tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf all.tar data"
    root = recorded(tmp_path, {"data/a": "a", "b": "b"}, f"{tar}; cp b data/later")
    check = Driver("check", request)
    assert check.report("--against-shipped", *QUICK, cwd=root)[1]["counts"] == {"same": 2}
    write(root, {"data/new": "new"})
    assert check.report("--against-shipped", *QUICK, cwd=root)[1]["counts"]["different"] == 1


def test_an_output_that_is_a_link_is_compared_as_one(tmp_path, request):
    root = recorded(tmp_path, {"in": "x"}, "cp in lib.so.1; ln -s lib.so.1 lib.so")
    assert Driver("check", request).report("--against-shipped", *QUICK, cwd=root)[0] == 0


def test_a_file_that_holds_the_targets_name_does_not_pass_for_a_link(tmp_path, request):
    root = recorded(tmp_path, {"in": "x"}, "cp in lib.so.1; ln -s lib.so.1 lib.so")
    (root / "lib.so").unlink()
    write(root, {"lib.so": "lib.so.1"})
    assert Driver("check", request).report("--against-shipped", *QUICK, cwd=root)[0] == 1


@pytest.mark.parametrize("pack", ["tar", "zip"])
@pytest.mark.parametrize(("kind", "status"), [(stat.S_IFLNK, 0), (stat.S_IFREG, 1)])
def test_a_link_in_a_shipped_archive_must_still_be_one(tmp_path, request, pack, kind, status):
    root = recorded(tmp_path, {"in": "x"}, "cp in lib.so.1; ln -s lib.so.1 lib.so")
    release = tmp_path / f"release.{pack}"
    if kind == stat.S_IFREG:
        (root / "lib.so").unlink()
        write(root, {"lib.so": "lib.so.1"})
    if pack == "tar":
        subprocess.run(["tar", "cf", release, "lib.so", "lib.so.1"], cwd=root, check=True)
    else:
        with zipfile.ZipFile(release, "w") as file:
            member = zipfile.ZipInfo("lib.so")
            member.external_attr = (kind | 0o777) << 16
            file.writestr(member, "lib.so.1")
            file.writestr("lib.so.1", "x")
    options = "--against-shipped", "--shipped-root", str(release)
    assert Driver("check", request).report(*options, *QUICK, cwd=root)[0] == status
