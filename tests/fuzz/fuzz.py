"""Fuzzes one parser with atheris. Any exception but BitcodeError is a fault.

    python tests/fuzz/fuzz.py TARGET CORPUS_FOLDER [-max_total_time=600]

An empty corpus folder is first filled from the recorded pairs.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["bitcode"]):
    from bitcode.budget import Budget
    from bitcode.dxbc.container import read_container
    from bitcode.errors import BitcodeError
    from bitcode.llvm.compare import compare_bitcode
    from bitcode.llvm.inspect import inspect_bitcode


def recorded(pattern):
    return [path.read_bytes() for path in sorted((ROOT / "tests/data/pairs").glob(pattern))]


def modules():
    parts = [part for data in recorded("*/a.dxil") for part in read_container(data).parts]
    return recorded("*/*.bc") + [part.bitcode for part in parts if part.bitcode]


def against_nearest(compare, seeds):
    """Compares each input with the seed that it most likely came from, so that matching goes deep."""

    def run(data):
        seed = min(seeds, key=lambda seed: (abs(len(seed) - len(data)), seed[-64:] != data[-64:]))
        if seed != data:
            assert compare(seed, data, budget=Budget(10)).findings

    return run


def main():
    target, corpus = sys.argv[1], Path(sys.argv[2])
    seeds = modules()
    run = {
        "bitstream": lambda data: inspect_bitcode(data, "", records=True),
        "llvm": against_nearest(compare_bitcode, seeds),
    }[target]
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)

    def one(data):
        with suppress(BitcodeError):
            run(data)

    limits = ["-timeout=30", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *limits, *sys.argv[2:]], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
