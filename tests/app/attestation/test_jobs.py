"""Checksums, saved outputs and attestations of real jobs, from `check` and from the service."""

import hashlib
import json
import subprocess

import pytest

from app.cli import run
from tests.support.drivers import DRIVERS, Driver
from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.projects import BLEND, write
from tests.support.servers import Stack
from tests.support.signing import cosign_accepts, key_pair, statements
from tests.support.tools import shaderaudit, tool
from workers.errors import TroubleError

pytestmark = pytest.mark.slow

MANIFEST = """
vary = ["time"]
diagnosis_seconds = 0
[[policy.waivers]]
builds = "waived"
impact = "code"
reason = "soon"
link = "https://example.com/1"
[[builds]]
name = "good"
command = "clang -c blend.c -o out/blend.o"
[[builds]]
name = "waived"
command = "clang -c -emit-llvm stamp.c"
[[builds]]
name = "failed"
command = "clang -c broken.c"
[[builds]]
name = "unchosen"
command = "clang -c -O1 blend.c"
"""
FILES = {"blend.c": BLEND, "stamp.c": "const char *built = __TIME__;", "broken.c": "int x = oops;"}


def verify(attestation, key, *files):
    return run(["verify", "--attestation", str(attestation), "--key", str(key), *map(str, files)])


@pytest.mark.parametrize("name", DRIVERS)
def test_only_what_was_proved_is_listed_saved_and_signed(name, tmp_path, request):
    tool("faketime")
    root = write(tmp_path / "game", FILES | {"shaderaudit.toml": MANIFEST})
    private, public = key_pair(tmp_path)
    kept, signed, sums = tmp_path / "kept", tmp_path / "a.jsonl", tmp_path / "sums"
    status, report = Driver(name, request).report(
        *("--only", "good", "--only", "waived", "--only", "failed", "--save-outputs", kept),
        *("--attest", signed, "--key", private, "--report", f"checksums={sums}"),
        cwd=root,
    )

    assert status == 2
    assert [file.name for file in kept.rglob("*") if file.is_file()] == ["blend.o"]
    checked = subprocess.run(["sha256sum", "--strict", "-c", sums], cwd=kept, capture_output=True)
    assert (checked.returncode, checked.stdout) == (0, b"out/blend.o: OK\n")
    assert "# Not listed: 3 builds" in sums.read_text()
    assert verify(signed, public, kept) == 0

    [statement] = statements(signed.read_text())
    said = statement["predicate"]
    digests = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in FILES.items()}
    listing = "".join(f"{path}\0{digest}\n" for path, digest in sorted(digests.items()))
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert (said["verdict"], said["runCount"], said["reused"]) == ("reproducible", 2, False)
    assert said["commands"] == [["clang", "-c", "blend.c", "-o", "out/blend.o"]]
    assert said["sources"] == {
        "treeDigest": hashlib.sha256(listing.encode()).hexdigest(),
        "files": [{"name": "blend.c", "digest": {"sha256": digests["blend.c"]}}],
    }
    assert said["toolchains"] == report["builds"][0]["toolchains"]
    assert "other time" in said["runs"][1]["conditions"]
    assert (said["job"]["passed"], said["job"]["failing"], said["job"]["leftOut"]) == (False, 1, 1)


@pytest.mark.parametrize("name", DRIVERS)
def test_reused_runs_are_declared_and_their_outputs_can_still_be_saved(name, tmp_path, request):
    root, driver = write(tmp_path / "game", FILES), Driver(name, request)
    private, public = key_pair(tmp_path)
    signed, kept = tmp_path / "a.jsonl", tmp_path / "kept"
    reuse = ["--evidence", tmp_path / "evidence"] if name == "check" else ["--reuse"]
    said = []
    for more in ([], [], ["--save-outputs", kept]):
        words = [*reuse, *more, "--attest", signed, "--key", private, "--", "clang -c blend.c"]
        done = driver(*words, cwd=root)
        assert done.returncode == 0, done.stdout + done.stderr
        said += (statement["predicate"] for statement in statements(signed.read_text()))

    assert [each["reused"] for each in said] == [False, True, True]
    assert all(run["earlierJob"] for run in said[1]["runs"])
    assert said[0]["sources"] == said[1]["sources"]
    assert verify(signed, public, kept / "blend.o") == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--attest", "a.jsonl"], "needs --key"),
        (["--key", "key.pem"], "--attest FILE"),
        (["--attest", "key.pem", "--key", "key.pem"], "that is the key"),
        (["--attest", "a.jsonl", "--key", "key.pem", "--upload", "."], "files that builds see"),
    ],
)
def test_a_mistake_in_signing_is_caught_before_the_audit(words, message, tmp_path):
    key_pair(write(tmp_path, FILES))
    done = shaderaudit("check", *words, "--", "clang", "-c", "blend.c", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_service_signs_and_changes_keys_without_orphans(tmp_path, monkeypatch, capsys):
    old, new, keys, kept = (tmp_path / name for name in ("old", "new", "keys.pem", "kept"))
    with Stack(tmp_path / "service") as stack:
        monkeypatch.setenv("SHADERAUDIT_HOME", str(stack.home))
        done = shaderaudit(
            *("submit", "--attest", old, "--save-outputs", kept, "--", TONEMAP["command"]),
            cwd=write(tmp_path / "game", SOURCES),
            env={"SHADERAUDIT_URL": stack.url, "SHADERAUDIT_TOKEN": stack.token()},
        )
        assert done.returncode == 0, done.stderr
        job = statements(old.read_text())[0]["predicate"]["job"]["id"]
        api, route = stack.client(), f"/api/v1/jobs/{job}/attestation"
        assert stack.client(stack.token("other")).get(route).status_code == 404

        with pytest.raises(TroubleError, match="still signs"):
            run(["key", "revoke", "1"])
        run(["key", "rotate", "--project", "game"])
        new.write_text(api.get(route).text)
        keys.write_text(api.get("/api/v1/keys.pem").text)
        assert verify(old, keys, kept) == verify(new, keys, "--project", "game", kept) == 0
        assert cosign_accepts(new, keys, kept / "tonemap.dxil")
        keys.write_text(stack.client(stack.token("other")).get("/api/v1/keys.pem").text)
        assert verify(old, keys, kept) == verify(new, keys, kept) == 1
        capsys.readouterr()
        run(["key", "export"])
        keys.write_text(capsys.readouterr().out)
        assert verify(old, keys, "--project", "game", kept) == 0
        assert cosign_accepts(new, keys, kept / "tonemap.dxil")

        run(["key", "revoke", "1"])
        capsys.readouterr()
        run(["key", "export", "--project", "game"])
        keys.write_text(capsys.readouterr().out)
        assert [key["pem"] for key in api.get("/api/v1/keys").json()["keys"]] == [keys.read_text()]
        assert (verify(old, keys, kept), verify(new, keys, kept)) == (1, 0)

        cancelled = stack.submit(spec(TONEMAP, runs=64), SOURCES)
        assert api.post(f"/api/v1/jobs/{cancelled}/cancel").is_success
        assert api.get(f"/api/v1/jobs/{cancelled}/attestation").status_code == 409


MAKEFILE = """\
game.tar: sky.bin sea.bin
\ttar --mtime=@0 --owner=0 --group=0 --numeric-owner -cf $@ $^
%.bin: %.txt
\ttr a-z A-Z < $< > $@
notes.html: sky.txt
\t$(WRITE) > $@
"""


@pytest.mark.parametrize(("write_notes", "status"), [("cat sky.txt", 0), ("date +%N", 1)])
def test_a_rebuild_attests_its_final_files_and_is_published(
    write_notes, status, sqlite_service, tmp_path
):
    root = write(tmp_path / "game", {"Makefile": MAKEFILE, "sky.txt": "sky", "sea.txt": "sea"})
    (private, public), signed = key_pair(tmp_path), tmp_path / "a.jsonl"
    make = ["make", "game.tar", "notes.html", f"WRITE={write_notes}"]
    options = ["--publish", "--format=json", "--attest", signed, "--key", private]
    env = {"SHADERAUDIT_URL": sqlite_service.url, "SHADERAUDIT_TOKEN": sqlite_service.token()}
    done = shaderaudit("rebuild", *options, "--diagnosis-seconds=0", "--", *make, cwd=root, env=env)
    assert done.returncode == status, done.stderr
    here = json.loads(done.stdout)
    there = sqlite_service.wait(here["id"])
    for field in ("passed", "counts", "coverage", "builds"):
        assert there[field] == here[field], field

    subjects = {each["name"] for said in statements(signed.read_text()) for each in said["subject"]}
    assert subjects == ({"game.tar"} if status else {"game.tar", "notes.html"})
    subprocess.run(make, cwd=root, check=True)
    assert verify(signed, public, root / "game.tar") == 0
    assert verify(signed, public, "--complete", root / "game.tar") == 1
    assert verify(signed, public, "--complete", root / "game.tar", root / "notes.html") == status
