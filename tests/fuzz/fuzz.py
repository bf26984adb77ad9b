"""Fuzzes one parser with atheris. Any exception but BitcodeError is a fault.

    python tests/fuzz/fuzz.py TARGET CORPUS_FOLDER [-max_total_time=600]

The targets are the keys of TARGETS. An empty corpus folder is first filled with real compiler
output, which needs the tools that the tests need. Or fill it yourself, with files named `seed-*`.
"""

import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import atheris

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["bitcode"]):
    # These are loaded by name on first use, which would be too late to instrument them.
    for module in walk_packages([str(ROOT / "bitcode")], "bitcode."):
        import_module(module.name)
    from bitcode.budget import Budget
    from bitcode.embedded_source import embedded_compile
    from bitcode.errors import BitcodeError
    from bitcode.formats import explain, inspect, unpack

from tests.fuzz import seeds  # noqa: E402
from tests.support.artifacts import container  # noqa: E402


def part(name):
    """Fuzzes one part's bytes inside a sound container, so that every input reaches its decoder."""
    return partial(seeds.parts, name), lambda data: container({name: data})


def with_checksums(data):
    """A tar file whose headers have the right checksums, so that each is read."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    for number, block in enumerate(blocks):
        if block[257:262] == b"ustar":
            total = sum(block[:148] + b" " * 8 + block[156:])
            blocks[number] = block[:148] + b"%06o\0 " % total + block[156:]
    return b"".join(blocks)


# For each target: its first inputs, and how an input becomes a file.
TARGETS = {
    "llvm": (seeds.modules, bytes),
    "container": (partial(seeds.recorded, "*/a.dxil"), bytes),
    "rdat": part("RDAT"),
    "root-signature": part("RTS0"),
    "srci": part("SRCI"),
    "pdb": (partial(seeds.recorded, "*/*.pdb"), bytes),
    **{name: (partial(seeds.programs, name), bytes) for name in ("elf", "coff", "pe", "mach-o")},
    "archive": (seeds.archives, bytes),
    "zip": (seeds.zips, bytes),
    "tar": (seeds.tars, with_checksums),
    "stream": (seeds.streams, bytes),
    "pack": (seeds.packs, bytes),
    "source": (seeds.sources, bytes),
    "text": (seeds.texts, bytes),
    "spirv": (partial(seeds.recorded, "*/*.spv"), bytes),
    "embedded-source": (seeds.with_sources, bytes),
}


def main():
    (first_inputs, as_file), corpus = TARGETS[sys.argv[1]], Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        for number, data in enumerate(first_inputs()):
            (corpus / f"seed-{number}").write_bytes(data)
    originals = [path.read_bytes() for path in sorted(corpus.glob("seed-*"))]

    def run(data):
        with suppress(BitcodeError):
            embedded_compile(as_file(data))
        if sys.argv[1] == "embedded-source":
            return  # The other targets cover the comparing of these formats, which is far slower.
        # Against the seed that the input most likely came from, so that matching goes deep.
        seed = min(originals, key=lambda one: (abs(len(one) - len(data)), one[-64:] != data[-64:]))
        with suppress(BitcodeError):
            if as_file(seed) != as_file(data):
                found = explain(as_file(seed), as_file(data), budget=Budget(10))
                assert not found.findings[0].summary.startswith("no record differs")
        with suppress(BitcodeError):
            inspect(as_file(data), records=True)
        with suppress(BitcodeError):
            for held in unpack(as_file(data)):
                assert len(held.data) == len(held.contents)

    limits = ["-timeout=30", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *limits, *sys.argv[2:]], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
