"""The commands, as a user of Windows runs them, with a real dxcompiler.dll."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.servers import Stack
from tests.support.tools import EXAMPLES, dxc_library
from tests.support.wine import PYTHON, TOP, Windows, on_windows

pytestmark = [pytest.mark.windows, pytest.mark.timeout(1800)]

FLAKY = ("dxc", "-T", "ps_6_6", "-Zi", "-Qembed_debug", "texture_array.hlsl", "-Fo", r"o\a.dxil")
SHADER = '#include "LIGHT.hlsli"\r\nfloat4 main() : SV_Target { return LIGHT; }\r\n'
PLAIN = "float4 main() : SV_Target { return 1; }"
TRUSTING = {"SHADERAUDIT_SANDBOX": "none"}


@pytest.fixture
def windows(tmp_path):
    return Windows(tmp_path)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("service")) as stack:
        yield stack


@pytest.fixture(scope="module")
def caught(tmp_path_factory, stack):
    windows = Windows(tmp_path_factory.mktemp("caught"))
    shutil.copy(EXAMPLES / "texture_array.hlsl", windows.folder)
    options = "--runs=6", "--diagnosis-seconds=1200", "--save=out", "--report=report.json"
    service = {"SHADERAUDIT_URL": stack.url, "SHADERAUDIT_TOKEN": stack.token()}
    text, _ = windows.shaderaudit(
        "check", *options, "--publish", "--verbose", "--", *FLAKY, status=1, **service
    )
    [saved] = (windows.folder / "out").iterdir()
    return windows, text, saved


def test_a_flaky_shader_is_caught_and_diagnosed(caught):
    windows, text, _ = caught
    [build] = json.loads((windows.folder / "report.json").read_bytes())["builds"]
    assert (build["verdict"], build["diagnosis"]["factors"]) == ("nondeterministic", ["heap"])
    assert "no security boundary" in text
    assert text.isascii()
    assert not (windows.folder / "o").exists()


def test_it_is_published_to_a_linux_service(caught, stack):
    [job] = stack.client().get("/api/v1/jobs").json()["jobs"]
    [build] = stack.wait(job["id"])["builds"]
    assert (build["verdict"], build["runs"][0]["sandbox"]) == ("nondeterministic", "windows")


def test_its_bundle_is_replayed_only_when_told(caught):
    windows, _, saved = caught
    bundle = on_windows(saved / "bundle.zip")
    assert "SHADERAUDIT_SANDBOX=none" in windows.shaderaudit("replay", bundle, status=2)[1]
    assert windows.report("replay", bundle, status=1, **TRUSTING)["differs"]


def test_its_outputs_are_signed_and_can_be_compared(caught):
    windows, _, saved = caught
    a, b = sorted(saved.glob("*.dxil"))
    assert any(a.read_bytes()[4:20])
    assert "ILDB" in windows.shaderaudit("diff", on_windows(a), on_windows(b), status=1)[0]
    assert "ILDB" in windows.shaderaudit("inspect", on_windows(a))[0]


def test_it_can_be_reduced_and_bisected(caught):
    windows = caught[0]
    assert windows.report("reduce", "--seconds=10", "-o", "small", "--", *FLAKY)["line_count"]
    library = on_windows(TOP / "dxc" / "dxcompiler.dll")
    found = windows.report("bisect", "dxc", library, "--", *FLAKY, status=1)
    assert {each["verdict"] for each in found["toolchains"]} == {"nondeterministic"}


def test_commands_run_as_written_and_evidence_follows_what_they_read(windows):
    deep = "/".join(["a long name " * 8 + "!"] * 3)
    windows.write(
        {
            "fx/été.hlsl": SHADER.encode("utf-16"),
            "second/light.hlsli": "#define LIGHT 1".encode("utf-16"),
            "first/other.hlsli": "",
            f"{deep}/b.hlsl": PLAIN,
            "commands.txt": "dxc.exe /Tps_6_0 /Zi FX\\Été.hlsl /I first /I Second /Fo o\\a.cso "
            f'/Fd pdb\\\ndxc.exe /Tps_6_0 "{on_windows(windows.folder / deep)}\\b.hlsl"',
        }
    )

    def audit():
        return windows.report("check", "commands.txt", "--evidence", "kept")["builds"]

    assert [output["role"] for output in audit()[0]["runs"][0]["outputs"]] == ["object", "pdb"]
    windows.write({"first/other.hlsli": "// Nothing reads this."})
    assert [build["reused"] for build in audit()] == [True, True]
    windows.write({"first/Light.HLSLI": "#define LIGHT 2"})
    assert [build["reused"] for build in audit()] == [False, True]


def test_shipped_files_are_matched_attested_and_verified(windows):
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    windows.write({"fx/a.hlsl": PLAIN, "o/a.cso": "", "key.pem": private, "public.pem": public})
    words = "-T", "ps_6_0", "-Zi", "-Qembed_debug", r"fx\a.hlsl", "-Fo", r"o\a.cso"
    build = "from workers.compilers.dxc_windows_driver import main; main()"
    windows.python(build, on_windows(TOP / "dxc" / "dxcompiler.dll"), *words)

    signing = "--attest=proof.jsonl", "--key=key.pem"
    _, said = windows.shaderaudit("check", "--against-shipped", *signing, "--", "dxc", *words)
    assert "outputs that hold paths cannot match" in said
    windows.shaderaudit("verify", "--key=public.pem", "--attestation=proof.jsonl", r"o\a.cso")


def test_a_ninja_build_is_recorded_from_its_log(windows):
    # Under this name Python only fails, which is as much as the log needs.
    shutil.copy(PYTHON, windows.folder / "dxc.exe")
    rules = "rule fx\n command = cmd /c ..\\dxc.exe -T ps_6_0 $in -Fo $out & echo > $out & exit 0\n"
    windows.write({"a.hlsl": PLAIN, "b/build.ninja": rules + "build a.cso: fx ../a.hlsl\n"})
    _, said = windows.shaderaudit("record", "-o", "builds.json", "--", "ninja", "-C", "b")
    [build] = json.loads((windows.folder / "builds.json").read_bytes())["builds"]
    assert ".ninja_log" in said
    assert build["command"][1:] == ["-T", "ps_6_0", "../a.hlsl", "-Fo", "a.cso"]


def test_a_job_is_submitted_to_a_linux_service(windows, stack):
    dxc_library()
    windows.write({"a.hlsl": PLAIN})
    service = {"SHADERAUDIT_URL": stack.url, "SHADERAUDIT_TOKEN": stack.token("other")}
    report = windows.report("submit", "--", "dxc", "-T", "ps_6_0", "a.hlsl", **service)
    assert report["builds"][0]["verdict"] == "reproducible"


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_the_service_says_that_it_needs_linux(windows, command):
    [line] = windows.shaderaudit(command, status=2)[1].splitlines()
    assert "needs Linux" in line
