"""`verify` on releases that are laid out otherwise than the build: archives, packs and gaps."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest

from app.attestation.signatures import PrivateKey, seal, unseal
from app.attestation.statement import attest
from app.cli import run
from app.model.scope import Coverage
from tests.support.projects import write
from tests.support.servers import tar_of
from tests.support.tools import PAIRS

SKY, SEA = ((PAIRS / "spirv-constant-changed" / f"{side}.spv").read_bytes() for side in "ab")
HUD, OTHER = ((PAIRS / "dxil-debug-permuted" / f"{side}.dxil").read_bytes() for side in "ab")
SHADERS = {"out/sky.spv": SKY, "out/sea.spv": SEA, "out/hud.dxil": HUD}


def zip_of(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.mkdir("folder")
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def pack_of(*shaders):
    return b"PAK\0" + b"\xff\xff\xff\xff\0".join(shaders) + b"\xff\xff\xff\xffend"


@pytest.fixture
def verify(tmp_path, report_of, monkeypatch, capsys):
    """Attests some files, and verifies a release of others. It gives the JSON."""
    monkeypatch.chdir(tmp_path)
    key, releases = PrivateKey.generate(), iter(range(100))

    def resealed(line, without):
        statement = json.loads(unseal(line.encode(), [key.public])[0])
        for name in without:
            del statement["predicate"][name]
        return seal(json.dumps(statement).encode(), key) if without else line

    def verify(release, *options, attested=SHADERS, lines=slice(None), without=(), **summary):
        signed = [resealed(line, without) for line in attest(report_of(attested, summary), key)][
            lines
        ]
        write(tmp_path, {"a.jsonl": "".join(signed), "key.pub": key.public.pem()})
        folder = write(Path(f"r{next(releases)}"), release)
        given = ["verify", "--attestation", "a.jsonl", "--key", "key.pub", str(folder), *options]
        status = run([*given, "--format", "json"])
        found = json.loads(capsys.readouterr().out)
        assert status == run(given) == (0 if found["passed"] else 1)
        faults = [file["path"].partition("/")[2] for file in found["files"] if file["fault"]]
        return found | {"faults": faults, "text": capsys.readouterr().out}

    return verify


def test_outputs_are_found_by_digest_in_nested_archives(verify):
    inner = tar_of({"1f/sky.bin": SKY, "sea.spv.gz": gzip.compress(SEA)})
    found = verify({"game.zip": zip_of({"data.tgz": inner, "ui/hud.dxil": HUD})}, "--complete")
    assert found["passed"]
    assert {file["subject"]["name"] for file in found["files"]} == set(SHADERS)
    assert "r0/game.zip > data.tgz > 1f/sky.bin" in found["text"]


@pytest.mark.parametrize("content", [OTHER, b"#!/bin/sh\n", b"", zip_of({})])
def test_every_member_of_an_archive_must_be_attested(verify, content):
    assert verify({"game.zip": zip_of(SHADERS | {"x": content})})["faults"] == ["game.zip > x"]


def test_an_archive_fails_with_a_damaged_member_or_with_bytes_of_no_member(verify):
    whole, attested = zip_of({"1.bin": SKY}), SHADERS | {"out/empty": b""}
    at = whole.index(b"1.bin") + 50
    for release in (whole[:at] + b"rot" + whole[at + 3 :], gzip.compress(SKY) + b"more"):
        assert not verify({"game.bin": release}, attested=attested)["passed"]


def test_members_may_not_change_places(verify):
    found = verify({"game.zip": zip_of({"sky.spv": SEA, "sea.spv": SKY})})
    assert len(found["faults"]) == 2


def test_the_shaders_of_a_pack_are_checked_and_the_pass_says_what_it_leaves_out(verify):
    found = verify({"game.pak": pack_of(SKY, HUD, SEA)}, "--complete")
    assert found["passed"] and {file["pack"] for file in found["files"]} == {"r0/game.pak"}
    assert "In r0/game.pak, only the shaders are attested" in found["text"]
    assert len(verify({"game.pak": pack_of(SKY, OTHER)})["faults"]) == 1
    assert verify({"game.pak": pack_of()})["faults"] == ["game.pak"]


def test_a_final_file_that_was_changed_does_not_pass_for_what_it_holds(verify):
    pack = pack_of(SKY, HUD)
    attested = SHADERS | {"out/game.pak": pack}
    assert verify({"game.pak": pack}, attested=attested)["passed"]
    assert verify({"game.pak": pack + b"!"}, attested=attested)["faults"] == ["game.pak"]
    whole = {"attested": attested, "coverage": Coverage(runs=2, files=4)}
    assert verify({"renamed.pak": pack + b"!"}, **whole)["faults"] == ["renamed.pak"]
    assert verify({"release.zip": zip_of({"renamed.pak": pack})}, **whole)["passed"]


def test_complete_names_each_attested_file_that_is_absent(verify):
    release, attested = {"sky.spv": SKY, "hud.dxil": HUD}, SHADERS | {"out/sky2.spv": SKY}
    assert verify(release, attested=attested)["passed"]
    found = verify(release, "--complete", attested=attested)
    assert (found["passed"], found["absent"]) == (False, ["out/sea.spv", "out/sky2.spv"])
    # A store that names files by their contents holds equal ones once.
    assert verify({"1": SKY, "2": SEA, "3": HUD}, "--complete", attested=attested)["passed"]


@pytest.mark.parametrize("lines", [slice(1, None), slice(None, None, 2), slice(None, 2)])
def test_complete_notices_a_file_that_went_together_with_its_line(verify, lines):
    release = dict(list(SHADERS.items())[lines])
    assert verify(release, lines=lines)["passed"]
    assert "removed" in verify(release, "--complete", lines=lines)["incomplete"]


def test_statements_of_an_earlier_release_verify_but_cannot_show_that_none_is_missing(verify):
    release = dict(list(SHADERS.items())[:2])
    earlier = {"lines": slice(2), "without": ["number", "isLast"]}
    assert verify(release, **earlier)["passed"]
    found = verify(release, "--complete", **earlier)
    assert not found["passed"] and "not numbered" in found["incomplete"]


def test_the_attestation_of_a_job_that_failed_is_not_complete(verify):
    assert verify(SHADERS, passed=False)["passed"]
    assert not verify(SHADERS, "--complete", passed=False)["passed"]
