"""Fuzzes one parser with atheris. Any exception but BitcodeError is a fault.

    python tests/fuzz/fuzz.py TARGET CORPUS_FOLDER [-max_total_time=600]

An empty corpus folder is first filled from the recorded pairs. To reach what they lack, such as
RDAT, fill it yourself with files named `seed-*`.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["bitcode"]):
    from bitcode.budget import Budget
    from bitcode.dxbc.compare import compare_containers, compare_pdbs
    from bitcode.dxbc.container import read_container
    from bitcode.dxbc.inspect import inspect_container, inspect_pdb
    from bitcode.errors import BitcodeError
    from bitcode.header import compare_headers, inspect_header
    from bitcode.llvm.compare import compare_bitcode
    from bitcode.llvm.inspect import inspect_bitcode
    from bitcode.spirv.compare import compare_spirv
    from bitcode.spirv.inspect import inspect_spirv


def recorded(pattern):
    return [path.read_bytes() for path in sorted((ROOT / "tests/data/pairs").glob(pattern))]


def modules():
    parts = [part for data in recorded("*/a.dxil") for part in read_container(data).parts]
    return recorded("*/*.bc") + [part.bitcode for part in parts if part.bitcode]


def headers():
    arrays = (", ".join(f"{byte:#04x}" for byte in data) for data in recorded("*/a.spv"))
    return [f"#if 0\n; code\n#endif\nconst BYTE g[] = {{{a}}};\n".encode() for a in arrays]


# For each target: its first inputs, and the functions that inspect and compare them.
TARGETS = {
    "bitstream": (modules, inspect_bitcode, None),
    "llvm": (modules, None, compare_bitcode),
    "container": (lambda: recorded("*/a.dxil"), inspect_container, compare_containers),
    "pdb": (lambda: recorded("*/*.pdb"), inspect_pdb, compare_pdbs),
    "header": (headers, inspect_header, compare_headers),
    "spirv": (lambda: recorded("*/*.spv"), inspect_spirv, compare_spirv),
}


def main():
    (first_inputs, inspect, compare), corpus = TARGETS[sys.argv[1]], Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        for number, data in enumerate(first_inputs()):
            (corpus / f"seed-{number}").write_bytes(data)
    seeds = [path.read_bytes() for path in sorted(corpus.glob("seed-*"))]

    def run(data):
        # Against the seed that the input most likely came from, so that matching goes deep.
        seed = min(seeds, key=lambda seed: (abs(len(seed) - len(data)), seed[-64:] != data[-64:]))
        with suppress(BitcodeError):
            if compare and seed != data:
                assert compare(seed, data, budget=Budget(10)).findings
        with suppress(BitcodeError):
            if inspect:
                inspect(data, "", records=True)

    limits = ["-timeout=30", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *limits, *sys.argv[2:]], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
