"""Files that hold files, made with the standard library and the compressors' own packages."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib

import lz4.frame
import zstandard

COMPRESSORS = {
    "gzip": lambda data, level=6: gzip.compress(data, level, mtime=0),
    "xz": lambda data, level=1: lzma.compress(data, preset=level),
    "bzip2": lambda data, level=6: bz2.compress(data, level),
    "zstd": lambda data, level=6: zstandard.compress(data, level),
    "lz4": lambda data, level=6: lz4.frame.compress(data, compression_level=level),
    "zlib": lambda data, level=6: zlib.compress(data, level),
}


def pairs_of(members):
    return members.items() if isinstance(members, dict) else members


class _Pipe(io.BytesIO):
    """`zipfile` cannot go back in it, and so writes each member's sizes after the member."""

    def seek(self, *_):
        raise OSError


def zipped(members, method=zipfile.ZIP_DEFLATED, *, streamed=False, zip64=False, **fields):
    """`fields` are attributes of each member's ZipInfo."""
    file = _Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in pairs_of(members):
            entry = zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0))
            for field, value in {"compress_type": method, **fields}.items():
                setattr(entry, field, value)
            with archive.open(entry, "w", force_zip64=zip64) as member:
                member.write(data)
    return file.getvalue()


def tarred(members, layout=tarfile.PAX_FORMAT, **fields):
    """`fields` are attributes of each member's TarInfo."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=layout) as archive:
        for name, data in pairs_of(members):
            entry = tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(entry, field, value)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def packed(members):
    """A studio's own pack: a name, a size and the shader, for each."""
    entries = (
        struct.pack("<32sI", name.encode(), len(data)) + data for name, data in pairs_of(members)
    )
    return b"PACK\1\0\0\0" + b"".join(entries)


def as_arrays(members):
    """A C source, as `xxd -i` writes it."""
    text = ""
    for name, data in pairs_of(members):
        rows = (data[at : at + 12] for at in range(0, len(data), 12))
        items = ",\n".join("  " + ", ".join(f"{byte:#04x}" for byte in row) for row in rows)
        text += f"unsigned char {name}[] = {{\n{items}\n}};\n"
        text += f"unsigned int {name}_len = {len(data)};\n"
    return text.encode()
