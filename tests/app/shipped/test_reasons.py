"""Reasons that no compiler here can be made to give."""

import bitcode
from bitcode.dxbc.hashes import compress, padded
from tests.support.compilers import dxc
from tests.support.projects import write
from workers.audit.reasons import recorded_reasons


def test_a_container_that_only_one_side_signed(tmp_path):
    write(tmp_path, {"x.hlsl": "float4 main() : SV_Target { return 1; }"})
    dxc(["-T", "ps_6_0", "x.hlsl", "-Fo", "x.dxil"], tmp_path)
    rebuilt = (tmp_path / "x.dxil").read_bytes()
    message, digest = padded(rebuilt[20:]), bytes.fromhex("0123456789abcdeffedcba9876543210")
    for at in range(0, len(message), 64):
        digest = compress(digest, message[at : at + 64])
    shipped = rebuilt[:4] + digest + rebuilt[20:]
    assert recorded_reasons(bitcode.compare(rebuilt, shipped), "/src") == {
        "unsigned": "the rebuild is unsigned and the shipped file is signed"
    }


def test_spirv_from_another_generator(tmp_path):
    write(tmp_path, {"x.hlsl": "float4 main() : SV_Target { return 1; }"})
    dxc(["-spirv", "-T", "ps_6_0", "x.hlsl", "-Fo", "x.spv"], tmp_path)
    rebuilt = (tmp_path / "x.spv").read_bytes()
    shipped = rebuilt[:8] + b"\7" + rebuilt[9:]
    assert [*recorded_reasons(bitcode.compare(rebuilt, shipped), "/src")] == ["compiler"]
