"""Buries the two live faults in generated code, most of which the entry points really use."""

import random

from tests.support.tools import EXAMPLES, PAIRS

SHADER_COMMAND = (
    "dxc -T ps_6_6 -E ShadeTerrain -Zi -Qembed_debug -I include -D QUALITY=2 terrain.hlsl"
)
C_COMMAND = "clang-16 -c -O1 -flto=thin -DLIMIT=64 store.c"

_HEADERS = ("noise", "lighting", "layers", "atmosphere")
_COMMON = """\
#pragma once
// What every pass shares.
#define SCALED(value) ((value) * Exposure)
struct Light { float3 direction; float strength; };
cbuffer Frame : register(b0)
{
    float Exposure;
    Light Sun;
};
"""
_HELPER = """\
// Step {n} of the terrain's look.
float4 Shade{n}(float4 tone, float2 uv)
{{
    float weight = saturate(dot(tone.xyz, Sun.direction) * {a}.5 + uv.x);
    float4 mixed = {inner};
#if QUALITY > {quality}
    mixed.xy += frac(uv * {b}.25);
#endif
    if (weight > 0.{a})
    {{
        mixed = lerp(mixed, SCALED(tone), weight);
    }}
    return mixed * Sun.strength;
}}

"""
_C_FUNCTION = """\
/* Part {n} of the store. */
struct record{n} {{ int key; char name[{a}0]; }};
{linkage}int update{n}(int key, const char *name)
{{
    struct record{n} record = {{ key, "" }};
    strncpy(record.name, name, sizeof record.name - 1);
    for (int at = 0; at < LIMIT && record.name[at]; at++) {{
        if (record.name[at] == '{b}')
            record.key += {inner};
    }}
    return record.key ^ {a};
}}

"""


def buried_shader(folder, lines=2000):
    """`texture_array.hlsl` becomes a function, which one helper among many calls."""
    draw, count = random.Random(1).randrange, lines // _HELPER.count("\n")
    texts = {
        name: f'#ifndef {name}_H\n#define {name}_H\n#include "common.hlsli"\n' for name in _HEADERS
    }
    fault = (EXAMPLES / "texture_array.hlsl").read_text()
    fault = fault.replace("main(float2 uv : TEXCOORD0) : SV_Target", "SampleLayers(float2 uv)")
    calls = ["float4 tone0 = float4(uv, 0, 1);"]
    for n in range(count):
        header = _HEADERS[n * len(_HEADERS) // count]
        inner = f"Shade{n - 1}(tone * 0.5, uv)" if n % 4 else "tone.wzyx"
        if n == count // 8 * 4 + 1:
            texts[header] += fault
            inner += " + SampleLayers(uv)"
        texts[header] += _HELPER.format(n=n, a=draw(9), b=draw(9), quality=draw(3), inner=inner)
        if n % 4 == 3:
            calls.append(f"float4 tone{len(calls)} = Shade{n}(tone{len(calls) - 1}, uv);")
    (folder / "include").mkdir(parents=True)
    (folder / "include" / "common.hlsli").write_text(_COMMON)
    for name, text in texts.items():
        (folder / "include" / f"{name}.hlsli").write_text(f"{text}#endif\n")
    body = "".join(f"    {line}\n" for line in (*calls, f"return tone{len(calls) - 1};"))
    includes = "".join(f'#include "{name}.hlsli"\n' for name in _HEADERS)
    entry = f"float4 ShadeTerrain(float2 uv : TEXCOORD0) : SV_Target\n{{\n{body}}}\n"
    (folder / "terrain.hlsl").write_text(f"{includes}\n{entry}")
    return SHADER_COMMAND.split()


def buried_c(folder, lines=3000):
    """The lines of `versions.c` are spread among functions that call each other, and them."""
    draw, count = random.Random(1).randrange, lines // _C_FUNCTION.count("\n")
    fault = (PAIRS / "clang-symver-order" / "versions.c").read_text().splitlines(keepends=True)
    parts = [f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string")]
    for n in range(count):
        parts += fault[n * len(fault) // count : (n + 1) * len(fault) // count]
        inner = f"update{n - 1}(at, name)" if n % 5 else "open_old()" if n > count / 2 else "rand()"
        linkage = "static " * (n % 5 < 4)
        parts.append(
            _C_FUNCTION.format(n=n, a=1 + draw(9), b=draw(9), inner=inner, linkage=linkage)
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "store.c").write_text("".join(parts))
    return C_COMMAND.split()
