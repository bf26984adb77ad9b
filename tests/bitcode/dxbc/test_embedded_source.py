import struct
import subprocess

import pytest

from bitcode.embedded_source import embedded_compile
from bitcode.errors import LimitError
from tests.support.artifacts import SHADERS, SURFACE, compiled, container
from tests.support.tools import newest

GLSL = b"""#version 450
#extension GL_GOOGLE_include_directive: require
#include "gain.h"
layout(location = 0) out vec4 colour;
void main() { colour = vec4(GAIN); }
"""


@pytest.mark.parametrize(
    ("flags", "output"),
    [
        ("-Zi -Qembed_debug", "out"),
        ("-Zi -Fd out.pdb", "out.pdb"),
        ("-Zs -Fd out.pdb", "out.pdb"),
        ("-spirv -fspv-debug=source -fspv-debug=tool -fspv-target-env=vulkan1.1", "out"),
        ("-spirv -fspv-debug=vulkan-with-source", "out"),
    ],
)
def test_what_dxc_embeds_is_the_source_and_the_command(flags, output):
    found = embedded_compile(compiled(f"{SURFACE} -DGAIN=7 {flags}", output))
    assert (found.compiler, found.entry, found.spirv) == ("dxc", "main", "-spirv" in flags)
    assert found.main_file.endswith("surface.hlsl")
    assert found.sources[found.main_file] == (SHADERS / "surface.hlsl").read_bytes()
    assert {"ps_6_0", "GAIN=7"} <= set(found.arguments)


@pytest.mark.parametrize("flags", ["", "-spirv"])
def test_a_shader_without_debug_info_embeds_nothing(flags):
    assert embedded_compile(compiled(f"{SURFACE} {flags}")) is None


@pytest.mark.parametrize("flags", ["-g", "-g --target-env vulkan1.2", "-gVS"])
def test_what_glslang_embeds_is_each_file_as_it_was_and_the_macros(flags, tmp_path):
    source = GLSL + b"// More than one instruction can hold.\n" * 8000 * (flags == "-g")
    (tmp_path / "tint.frag").write_bytes(source)
    (tmp_path / "gain.h").write_bytes(b"#define GAIN K\n")
    command = ["glslangValidator", "-V", *flags.split(), "-DK=2", "tint.frag", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    found = embedded_compile((tmp_path / "out").read_bytes())
    assert (found.compiler, found.main_file, found.stage) == ("glslang", "tint.frag", "frag")
    assert found.sources["tint.frag"] == source
    assert flags == "-gVS" or found.sources["./gain.h"] == b"#define GAIN K\n"
    assert "define-macro K=2" in found.arguments


def test_a_module_that_lists_one_long_text_again_and_again_is_refused():
    module = f'!dx.source.args = !{{{", ".join(["!0"] * 600)}}}\n!0 = !{{!"{"a" * (1 << 20)}"}}'
    command = [newest("llvm-as"), "-o", "-"]
    bitcode = subprocess.run(command, input=module.encode(), capture_output=True, check=True).stdout
    header = struct.pack("<II4sIII", 0x60, 6 + len(bitcode) // 4, b"DXIL", 256, 16, len(bitcode))
    with pytest.raises(LimitError):
        embedded_compile(container({"ILDB": header + bitcode}))


def test_spirv_that_gives_many_sources_one_long_name_is_refused():
    header = struct.pack("<5I", 0x07230203, 0x10000, 0, 2, 0)
    name = struct.pack("<2I", 50_002 << 16 | 7, 1) + b"a" * 199_999 + b"\0"
    source = struct.pack("<4I4s", 5 << 16 | 3, 2, 450, 1, b"x")
    with pytest.raises(LimitError):
        embedded_compile(header + name + source * 3000)
