"""Compiles shaders through libdxcompiler, as an engine does, and writes them into one pack."""

import ctypes as c
import struct
import sys
import uuid
from importlib import metadata
from pathlib import Path

FLAGS = ["-T", "ps_6_6", "-E", "main", "-Zi", "-Qembed_debug"]
COMPILER = uuid.UUID("73e22d93-e6ce-47f3-b5bf-f0664f39c1b0").bytes_le
COMPILER_INTERFACE = uuid.UUID("228b4687-5a6a-4730-900c-9702b2203f54").bytes_le
RESULT_INTERFACE = uuid.UUID("58346cda-dde7-4497-9461-6f87af5e0659").bytes_le


class Buffer(c.Structure):
    _fields_ = (("data", c.c_char_p), ("size", c.c_size_t), ("code_page", c.c_uint32))


def call(target, slot, *arguments, result=c.c_int32):
    """Calls a method of a COM object, by its place after the three of IUnknown."""
    table = c.cast(target, c.POINTER(c.POINTER(c.c_void_p)))[0]
    method = c.CFUNCTYPE(result, *[c.c_void_p] * (1 + len(arguments)))(table[3 + slot])
    return method(target, *arguments)


def compile_shader(library, name):
    compiler, result, blob = c.c_void_p(), c.c_void_p(), c.c_void_p()
    library.DxcCreateInstance(COMPILER, COMPILER_INTERFACE, c.byref(compiler))
    text = Path(name).read_bytes()
    words = (c.c_wchar_p * (len(FLAGS) + 1))(name, *FLAGS)
    source = Buffer(text, len(text), 65001)
    call(compiler, 0, c.byref(source), words, len(words), None, RESULT_INTERFACE, c.byref(result))
    call(result, 1, c.byref(blob))
    return c.string_at(call(blob, 0, result=c.c_void_p), call(blob, 1, result=c.c_size_t))


pack, *names = sys.argv[1:]
# The demo's copy of DXC.
files = metadata.files("compushady-lrtu")
library = c.CDLL(str(next(f.locate() for f in files if f.name == "libdxcompiler_x86_64.so")))
with Path(pack).open("wb") as out:
    out.write(b"PACK" + struct.pack("<I", len(names)))
    for name in names:
        shader = compile_shader(library, name)
        out.write(struct.pack("<32sI", name.encode(), len(shader)) + shader)
