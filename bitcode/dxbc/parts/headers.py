"""The parts that are a handful of fields, and the header in front of a program's bitcode."""

from collections.abc import Iterator

from bitcode.dxbc.entries import Entry, enumeration, flags, named
from bitcode.view import View
from bitcode.wording import decoded

STAGES = enumeration(
    "pixel, vertex, geometry, hull, domain, compute, library, raygeneration, intersection, "
    "anyhit, closesthit, miss, callable, mesh, amplification, node"
)
FEATURES = enumeration(
    "Doubles, RawAndStructuredBuffers, UAVsAtEveryStage, 64UAVs, MinimumPrecision, "
    "DoubleExtensions, ShaderExtensions, Level9ComparisonFiltering, TiledResources, StencilRef, "
    "InnerCoverage, TypedUAVLoadAdditionalFormats, ROVs, ViewportAndRTArrayIndex, WaveOps, "
    "Int64Ops, ViewID, Barycentrics, NativeLowPrecision, ShadingRate, Raytracing1_1, "
    "SamplerFeedback, AtomicInt64OnTypedResource, AtomicInt64OnGroupShared, "
    "DerivativesInMeshAndAmpShaders, ResourceDescriptorHeapIndexing, "
    "SamplerDescriptorHeapIndexing, Reserved, AtomicInt64OnHeapResource, AdvancedTextureOps, "
    "WriteableMSAATextures, SampleCmpGradientOrBias, ExtendedCommandInfo"
)


def program(view: View) -> Iterator[Entry]:
    version, words, magic, dxil, offset, size = view.unpack("II4sIII")
    if magic != b"DXIL":
        raise view.malformed("has no DXIL header", 8)
    view.take(size, 8 + offset)
    fields = {
        "stage": named(STAGES, version >> 16),
        "shader model": f"{(version & 0xFFFF) >> 4}.{version & 15}",
        "DXIL version": f"{dxil >> 8}.{dxil & 255}",
    }
    if words != len(view.data) // 4:
        fields["declared size"] = f"{words} words"
    yield Entry("PROGRAM_HEADER", "program header", fields)


def shader_hash(view: View) -> Iterator[Entry]:
    bits, digest = view.unpack("I16s")
    covers = named(("the code", "the code and its source"), bits)
    yield Entry("HASH_FLAGS", "shader hash", {"covers": covers})
    yield Entry("SHADER_HASH", "shader hash", {"MD5": digest.hex()})


def debug_name(view: View) -> Iterator[Entry]:
    bits, length = view.unpack("HH")
    yield Entry("PDB_NAME", "PDB", {"name": decoded(view.take(length))})
    if bits:
        yield Entry("PDB_FLAGS", "PDB", {"flags": bits})


def compiler_version(view: View) -> Iterator[Entry]:
    major, minor, bits, commits, size = view.unpack("HHIII")
    commit, _, custom = decoded(view.take(size)).rstrip("\0").partition("\0")
    fields = {"version": f"{major}.{minor}", "flags": bits, "commits": commits, "commit": commit}
    yield Entry("COMPILER_VERSION", "compiler", {**fields, "custom version": custom})


def features(view: View) -> Iterator[Entry]:
    yield Entry("FEATURES", "required", {"features": flags(FEATURES, *view.unpack("Q"))})
