"""What is attested, and what `shaderaudit verify` and cosign make of it."""

import json
import os
import subprocess

import pytest

from app.attestation.signatures import (
    EnvelopeError,
    limited_to,
    read_private_key,
    read_public_keys,
    seal,
    unseal,
)
from app.attestation.statement import attest
from app.cli import run
from app.client.outputs import save_outputs
from app.policy import Waiver
from app.reports.forms import checksums
from tests.support.projects import as_windows_saves, write
from tests.support.signing import ALGORITHMS, cosign_accepts, key_pair, statements
from tests.support.tools import tool
from workers.errors import TroubleError
from workers.model.results import Verdict

FILES = {"out/sky/main.spv": b"sky", "out/sea/main.spv": b"sea", "out/é x.spv": b"other"}
WAIVER = Waiver(reason="soon", link="https://example.com/1")


@pytest.fixture
def verify(tmp_path, report_of, monkeypatch):
    """Attests FILES in the current folder, and gives a function that verifies some of them."""
    monkeypatch.chdir(write(tmp_path, FILES))
    key = read_private_key(key_pair(tmp_path)[0])
    (tmp_path / "a.jsonl").write_text("".join(attest(report_of(FILES), key)))
    return lambda *args, key="key.pub": run(
        ["verify", "--attestation", "a.jsonl", "--key", key, *args]
    )


def test_a_folder_that_cannot_be_read_is_trouble(verify, monkeypatch):
    def denying(lister):
        def list_folder(path):
            # Permissions cannot show it, since they do not bind root.
            if str(path).endswith("sea"):
                raise PermissionError(13, "Permission denied", path)
            return lister(path)

        return list_folder

    for name in ("listdir", "scandir"):
        monkeypatch.setattr(os, name, denying(getattr(os, name)))
    with pytest.raises(TroubleError, match="cannot read out/sea"):
        verify("out")


def flipped(data, bit):
    return (int.from_bytes(data, "little") ^ 1 << bit).to_bytes(len(data), "little")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_flipped_bit_of_an_envelope_is_refused(algorithm, tmp_path):
    private, public = key_pair(tmp_path, ALGORITHMS[algorithm])
    line, keys = seal(b"{ }?", read_private_key(private)).encode(), read_public_keys(public)
    assert unseal(line, keys) == (b"{ }?", keys)
    # Under another name, the key's id is an unknown field. It is only a hint, and is not signed.
    hint = range(8 * line.index(b"keyid"), 8 * (line.index(b"keyid") + 5))
    for bit in (bit for bit in range(8 * len(line)) if bit not in hint):
        with pytest.raises(EnvelopeError):
            unseal(flipped(line, bit), keys)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.slow
def test_cosign_accepts_an_attestation_for_its_file_alone(algorithm, tmp_path, report_of):
    private, public = key_pair(tmp_path, ALGORITHMS[algorithm])
    [line] = attest(report_of({"x.spv": b"code"}), read_private_key(private))
    write(tmp_path, {"a.json": line, "x.spv": b"code", "y.spv": b"cote"})
    assert cosign_accepts(tmp_path / "a.json", public, tmp_path / "x.spv")
    assert not cosign_accepts(tmp_path / "a.json", public, tmp_path / "y.spv")


@pytest.mark.slow
def test_an_envelope_may_have_fields_that_we_do_not_know(verify, tmp_path):
    envelope = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])
    envelope["signatures"][0] |= {"cert": "", "keyid": None}
    write(tmp_path, {"a.jsonl": json.dumps(envelope | {"comment": {"by": "a relay"}})})
    assert cosign_accepts(tmp_path / "a.jsonl", tmp_path / "key.pub", tmp_path / "out/sky/main.spv")
    assert verify("out/sky/main.spv") == 0


def test_a_key_that_is_labelled_with_a_project_vouches_for_no_other(verify, tmp_path):
    pem = (tmp_path / "key.pub").read_text()
    game, tools = (limited_to(project, pem) for project in ("game", "tools"))
    write(
        tmp_path, {"game.pub": game, "tools.pub": as_windows_saves(tools), "all.pub": tools + game}
    )
    assert [verify("out", key=key) for key in ("game.pub", "tools.pub")] == [0, 1]
    assert [verify("out", "--project", name, key="all.pub") for name in ("game", "tools")] == [0, 1]
    with pytest.raises(TroubleError, match="name one with --project"):
        verify("out", key="all.pub")


def test_attested_files_and_folders_verify(verify, capsys):
    assert verify(*FILES) == verify("out") == verify("--project", "game", "out") == 0
    assert "Verified. Attested as reproducible: 3 files, project game." in capsys.readouterr().out


def test_a_flipped_bit_in_a_file_fails(verify, tmp_path, capsys):
    write(tmp_path, {"out/sea/main.spv": flipped(b"sea", 9)})
    assert verify("--format", "json", "out") == 1
    faults = {f["path"]: f["fault"] for f in json.loads(capsys.readouterr().out)["files"]}
    assert [path for path in faults if faults[path]] == ["out/sea/main.spv"]


def test_a_flipped_bit_in_another_files_envelope_fails(verify, tmp_path, capsys):
    data = (tmp_path / "a.jsonl").read_bytes()
    write(tmp_path, {"a.jsonl": flipped(data, 8 * (len(data) - 400))})
    assert verify("out/sky/main.spv") == 1
    assert "line 3 of a.jsonl" in capsys.readouterr().out


def test_a_file_may_be_renamed_but_not_take_anothers_place(verify, tmp_path, capsys):
    write(tmp_path, {"renamed.bin": b"sky", "release/sea/main.spv": b"sky"})
    assert verify("renamed.bin") == 0
    assert verify("release") == 1
    assert "the contents that are attested for out/sky/main.spv" in capsys.readouterr().out


def test_another_key_another_project_and_no_statement_fail(verify, tmp_path):
    key_pair(tmp_path, name="other")
    assert verify("out", key="other.pub") == 1
    assert verify("out", "--key", "other.pub") == 0
    assert verify("out", "--project", "tools") == 1
    write(tmp_path, {"a.jsonl": "\n"})
    assert verify("out") == 1


def test_a_signed_statement_of_another_kind_fails(verify, tmp_path):
    statement = statements((tmp_path / "a.jsonl").read_text())[0]
    other = json.dumps(statement | {"predicateType": "https://slsa.dev/provenance/v1"}).encode()
    write(tmp_path, {"a.jsonl": seal(other, read_private_key(tmp_path / "key.pem"))})
    assert verify("out/sky/main.spv") == 1


def test_files_that_windows_saved_again_still_verify(verify, tmp_path):
    for name in ("a.jsonl", "key.pub", "key.pem"):
        write(tmp_path, {name: as_windows_saves((tmp_path / name).read_text() + "\n")})
    assert verify("out") == 0
    assert (
        read_private_key(tmp_path / "key.pem").public == read_public_keys(tmp_path / "key.pub")[0]
    )


def test_a_missing_file_and_unfit_keys_are_named(verify, tmp_path):
    with pytest.raises(TroubleError, match=r"cannot read gone\.spv"):
        verify("gone.spv")
    with pytest.raises(TroubleError, match="holds no public key"):
        verify("out", key="key.pem")
    with pytest.raises(TroubleError, match="is a public key"):
        read_private_key(tmp_path / "key.pub")
    with pytest.raises(TroubleError, match="neither an ECDSA P-256"):
        read_private_key(key_pair(tmp_path, ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"])[0])
    locked = [tool("openssl"), "pkey", "-in", "key.pem", "-aes128", "-passout", "pass:secret"]
    subprocess.run([*locked, "-out", "locked.pem"], check=True)
    with pytest.raises(TroubleError, match="password"):
        read_private_key(tmp_path / "locked.pem")


@pytest.mark.parametrize(
    "changes",
    [
        *({"verdict": v} for v in Verdict if v not in (Verdict.REPRODUCIBLE, Verdict.SAME)),
        {"waiver": WAIVER},
        {"passed": False},
        {"summary": {"state": "running"}},
        {"summary": {"state": "cancelled"}},
    ],
)
def test_nothing_less_than_a_reproducible_build_is_kept(changes, tmp_path, report_of):
    report = report_of({"x.spv": b"code"}, **changes)
    assert not list(attest(report, read_private_key(key_pair(tmp_path)[0])))
    assert [line[:21] for line in checksums.render(report)] == ["# Not listed: 1 build"]


def test_a_statement_says_that_runs_were_reused(tmp_path, report_of):
    key = read_private_key(key_pair(tmp_path)[0])
    for reused in (False, True):
        [statement] = statements("".join(attest(report_of({"x": b""}, reused=reused), key)))
        assert statement["predicate"]["reused"] is reused


def test_sha256sum_reads_any_name(tmp_path, report_of):
    files = FILES | {"back\\slash": b"1", "new\nline": b"2", " *star": b"3"}
    write(tmp_path, files | {"sums": "".join(checksums.render(report_of(files, {"left_out": 2})))})
    done = subprocess.run(
        ["sha256sum", "--strict", "-c", "sums"], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stdout.count(b": OK")) == (0, len(files))


@pytest.mark.parametrize(("path", "sent"), [("../up", b"code"), ("x.spv", b"cote")])
def test_a_servers_path_and_bytes_are_checked_before_saving(path, sent, tmp_path, report_of):
    with pytest.raises(TroubleError, match="could not be saved"):
        save_outputs(
            report_of({path: b"code"}), tmp_path / "out", lambda _, to: to.write_bytes(sent)
        )
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]
