"""Small jobs of real shaders and C files."""

from tests.support.tools import EXAMPLES, shaderaudit

SOURCES = {
    name: (EXAMPLES / name).read_bytes()
    for name in ("tonemap.hlsl", "texture_array.hlsl", "blend.c")
}

TONEMAP = {"name": "tonemap", "command": "dxc -T ps_6_0 -E main tonemap.hlsl"}
BLEND = {"name": "blend", "command": "clang -O2 -c -emit-llvm blend.c"}
FLAKY = {
    "name": "texture_array",
    "command": "dxc -T ps_6_6 -E main -Zi -Qembed_debug texture_array.hlsl",
}


def spec(*builds, **options):
    return {"builds": list(builds), "diagnosis_seconds": 0, **options}


def many(count):
    """That many reproducible shaders."""
    white = ",".join(map(str, range(1, count + 1)))
    return spec({"command": f"dxc -T ps_6_0 -E main -DWHITE={{{white}}} tonemap.hlsl"})


def by_name(report):
    return {build["name"]: build for build in report["builds"]}


def add_script(env, path, body):
    """Registers a shell script as a toolchain, under its file's name, in the home of `env`."""
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    added = shaderaudit("toolchain", "add", path.name, path, env=env)
    assert added.returncode == 0, added.stderr
