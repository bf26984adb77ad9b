"""Gives libdxcompiler the command line of `dxc`: `python driver.py LIBRARY ARGUMENT...`.

It runs inside sandboxes, so it stands alone and imports as little as it can. The library may
crash the process that calls it, and must be called on the main thread: another thread gets a
malloc arena of its own, whose regular addresses hide faults that depend on the heap.
"""

import ctypes
import os
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p, c_wchar_p

# dxc's options that take values, by how they take them. All others are single words.
JOINED_OR_SEPARATE = (
    *("-D", "-I", "-T", "-E", "-Fo", "-Fc", "-Fh", "-Fe", "-Fd", "-Fi", "-Vn", "-MF", "-denorm"),
    *("-import-binding-table", "-force-rootsig-ver", "-force_rootsig_ver"),
    *("-setrootsignature", "-verifyrootsignature", "-setprivate", "-getprivate"),
)
_SEPARATE = {
    1: "HV Fre Frs Fsh encoding exports default-linkage precise-output validator-version "
    "rootsig-define binding-table-define auto-binding-space ignore-semdef override-semdef "
    "opt-disable opt-enable memdep-block-scan-limit print-before print-after external "
    "external-fn fspv-max-id select-validator",
    2: "opt-select fvk-b-shift fvk-t-shift fvk-s-shift fvk-u-shift fvk-bind-globals "
    "fvk-bind-resource-heap fvk-bind-sampler-heap fvk-bind-counter-heap",
    4: "fvk-bind-register vkbr",
}
VALUE_COUNTS = {
    **dict.fromkeys(JOINED_OR_SEPARATE, 1),
    **{f"-{name}": count for count, names in _SEPARATE.items() for name in names.split()},
}
SOURCE_SUFFIXES = (".hlsl", ".hlsli", ".fx", ".fxh", ".usf", ".ush", ".shader", ".compute")
# The executable acts on these itself, and the library rejects them.
_DRIVER_ONLY = ("-nologo", "-Fc", "-Fh", "-Vn", "-Cc", "-Ni", "-No", "-Lx", "-verbose", "-v")
# With none of these, the executable embeds what -Zi makes. IDxcCompiler3 would drop it.
_PLACES_DEBUG_INFO = ("-Fd", "-Qembed_debug", "-Qstrip_debug", "-spirv", "-P")

_COMPILER_CLASS = "73e22d93-e6ce-47f3-b5bf-f0664f39c1b0"
_UTILS_CLASS = "6245d6af-66e0-48fd-80b4-4d271796748c"
_COMPILER3 = "228b4687-5a6a-4730-900c-9702b2203f54"
_UTILS = "4605c4cb-2019-492a-ada4-65f20bb7d67f"
_RESULT = "58346cda-dde7-4497-9461-6f87af5e0659"
_BLOB = "8ba5fb08-5195-40e2-ac58-0d989c3a0102"
_VERSION_INFO = "b04f5b50-2059-4f12-a8ff-a1e0cde1cc7e"
_VERSION_INFO2 = "fb6904c4-42f0-4b62-9c46-983af7da7c83"

# DXC_OUT_KIND
_OBJECT, _ERRORS, _PDB, _DISASSEMBLY, _PREPROCESSED, _TEXT = 1, 2, 3, 5, 6, 7
_SIDE_OUTPUTS = {"-Fsh": 4, "-Fre": 8, "-Frs": 9}
_UTF8 = 65001
_WIDE = "utf-16-le" if os.name == "nt" else "utf-32-le"


class DriverError(Exception):
    """The command cannot be carried out, for a reason that the compiler did not give."""


def scan(args: "list[str] | tuple[str, ...]") -> list[tuple[str, list[str], list[str]]]:
    """Each argument as (option, values, the words that spelt it). A source's option is ""."""
    found = []
    at = 0
    while at < len(args):
        word = args[at]
        option, values, size = "-" + word[1:], [], 1
        if not _is_option(word):
            option, values = "", [word]
        elif option in VALUE_COUNTS:
            size += VALUE_COUNTS[option]
            values = list(args[at + 1 : at + size])
        elif option.startswith(JOINED_OR_SEPARATE):
            option = next(filter(option.startswith, JOINED_OR_SEPARATE))
            values = [word[len(option) :]]
        found.append((option, values, list(args[at : at + size])))
        at += size
    return found


def _is_option(word: str) -> bool:
    """Tells `/Zi`, `/DA=b/c` and `/Foout/x.cso` from `/Data/x.hlsl` and `/tmp/x`."""
    if not word.startswith("/"):
        return word.startswith("-")
    name, defines, _ = word[1:].partition("=")
    if defines and name.startswith("D"):
        return "/" not in name
    if word.lower().endswith(SOURCE_SUFFIXES):
        return False
    option = "-" + word[1:]
    takes_path = option.startswith(JOINED_OR_SEPARATE) and name[0] not in "DTEV"
    return takes_path or "/" not in word[1:]


def _guid(text: str) -> bytes:
    """A GUID as it lies in memory: the first three groups are little-endian."""
    groups = [bytes.fromhex(group) for group in text.split("-")]
    return b"".join([group[::-1] for group in groups[:3]] + groups[3:])


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t), ("code_page", c_uint32))


class _Object:
    """A COM object. Its own methods are numbered from `base`, after those of IUnknown."""

    def __init__(self, base: int) -> None:
        self.base = base
        self.pointer = c_void_p()

    def slot(self, slot: int, *args: object, returns: type = c_int32) -> int:
        table = ctypes.cast(self.pointer, POINTER(POINTER(c_void_p)))[0]
        return int(ctypes.CFUNCTYPE(returns)(table[slot])(self.pointer, *args) or 0)

    def call(self, method: int, *args: object, returns: type = c_int32) -> int:
        return self.slot(self.base + method, *args, returns=returns)

    def make(self, method: int, *args: object) -> "_Object":
        """Calls a method that gives an object through its last parameter."""
        made = _Object(self.base)
        status = self.call(method, *args, byref(made.pointer))
        if status < 0:
            raise DriverError(f"the compiler library failed with 0x{status & 0xFFFFFFFF:08x}")
        return made

    def release(self) -> None:
        self.slot(2)

    def take_bytes(self) -> bytes:
        """The contents of an IDxcBlob, which is then released."""
        if not self.pointer:
            return b""
        data = ctypes.string_at(self.call(0, returns=c_void_p), self.call(1, returns=c_size_t))
        self.release()
        return data


class Library:
    """A loaded libdxcompiler."""

    def __init__(self, path: str) -> None:
        # DXC asks for its validator by bare name, which finds one that is already loaded.
        validator = path[: path.rfind("/") + 1] + "libdxil.so"
        if os.access(validator, os.R_OK):
            ctypes.CDLL(validator)
        self._create = ctypes.CDLL(path).DxcCreateInstance
        # Before 1.7.2212, a virtual destructor takes slots 3 and 4. It leaves `major` alone.
        self._base = 3
        major, minor = c_uint32(0), c_uint32(0)
        self.create(_COMPILER_CLASS, _VERSION_INFO).call(0, byref(major), byref(minor))
        self._base = 3 if major.value else 5

    def create(self, class_id: str, interface: str) -> _Object:
        made = _Object(self._base)
        if self._create(_guid(class_id), _guid(interface), byref(made.pointer)) < 0:
            raise DriverError("this libdxcompiler is too old: use 1.6.2104 or later")
        return made

    def source(self, path: str) -> tuple[bytes, int]:
        """Gives the main file's contents, and their code page."""
        with open(path, "rb") as file:  # noqa: PTH123 (importing pathlib would slow every run)
            return file.read(), _UTF8

    def include_handler(self, utils: _Object) -> _Object:
        return utils.make(6)

    def version(self) -> str:
        info = self.create(_COMPILER_CLASS, _VERSION_INFO2)
        major, minor, count, commit = c_uint32(), c_uint32(), c_uint32(), c_char_p()
        info.call(0, byref(major), byref(minor))
        info.call(2, byref(count), byref(commit))
        name = (commit.value or b"unknown").decode()
        return f"libdxcompiler {major.value}.{minor.value}.0.{count.value} ({name})"


def load(library: "str | os.PathLike[str]") -> Library:
    return Library(os.fspath(library))


def compile_once(library: Library, args: "list[str] | tuple[str, ...]") -> int:
    """Does what `dxc ARGS` does, in the working directory, and gives its exit status."""
    try:
        return _compile(library, scan(args))
    except DriverError as error:
        _write(2, f"dxc failed : {error}\n".encode(errors="replace"))
    except OSError as error:
        # On Windows, ctypes turns a crash of the library into an OSError that has no file.
        why = f"{error.strerror}: {error.filename}" if error.filename else error
        _write(2, f"dxc failed : {why}\n".encode(errors="replace"))
    return 1


def _compile(library: Library, arguments: list[tuple[str, list[str], list[str]]]) -> int:
    last = {option: "".join(values) for option, values, _ in arguments}
    if "--version" in last:
        _write(1, f"{library.version()}\n".encode())
        return 0
    if "" not in last:
        raise DriverError("the command names no source file")
    source, code_page = library.source(last[""])
    words = _library_words(arguments)
    if "-Zi" in last and last.keys().isdisjoint(_PLACES_DEBUG_INFO):
        words.append("-Qembed_debug")
    compiler = library.create(_COMPILER_CLASS, _COMPILER3)
    utils = library.create(_UTILS_CLASS, _UTILS)
    includes = library.include_handler(utils)
    result = compiler.make(
        0,
        byref(_Buffer(source, len(source), code_page)),
        (c_wchar_p * len(words))(*words),
        c_uint32(len(words)),
        includes.pointer,
        _guid(_RESULT),
    )
    try:
        status = c_int32()
        result.call(0, byref(status))
        _write(last.get("-Fe", 2), _output(result, _ERRORS)[0].rstrip(b"\0"))
        if status.value < 0:
            return 1
        _write_outputs(compiler, result, last)
        return 0
    finally:
        for held in (result, includes, utils, compiler):
            held.release()


def _library_words(arguments: list[tuple[str, list[str], list[str]]]) -> list[str]:
    words = []
    for option, values, _spelling in arguments:
        stage, _, model = "".join(values).partition("_")
        if option == "-T" and model in ("4_0", "4_1", "5_0", "5_1"):
            # The executable promotes fxc's profiles; the library refuses them.
            _write(2, b"warning: the profile is older than DXIL, and is compiled as 6.0\n")
            words += ["-T", f"{stage}_6_0", *["-flegacy-resource-reservation"] * (model != "5_1")]
        elif option not in _DRIVER_ONLY:
            words += [option, *values] if option else values
    return words


def _output(result: _Object, kind: int) -> tuple[bytes, str]:
    """One output of an IDxcResult, and the name that the compiler suggests for it."""
    data, name = _Object(result.base), _Object(result.base)
    if result.call(3, kind):
        result.call(4, kind, _guid(_BLOB), byref(data.pointer), byref(name.pointer))
    return data.take_bytes(), name.take_bytes().decode(_WIDE).rstrip("\0")


def _write_outputs(compiler: _Object, result: _Object, last: dict[str, str]) -> None:
    stem = last[""].rpartition(".")[0]
    if "-P" in last:
        _write(last.get("-Fi", f"{stem}.i"), _output(result, _PREPROCESSED)[0].rstrip(b"\0"))
        return
    if text := _output(result, _TEXT)[0].rstrip(b"\0"):
        # With -M, -MD or -MF, dxc lists the files that it would read, and compiles nothing.
        _write(last.get("-MF", f"{stem}.d" if "-MD" in last else 1), text)
        return
    code = _output(result, _OBJECT)[0]
    if "-Fo" in last:
        _write(last["-Fo"], code)
    if "-Fd" in last:
        pdb, name = _output(result, _PDB)
        if not pdb:
            raise DriverError("-Fd needs debug info: add -Zi or -Zs")
        _write(last["-Fd"] + name if last["-Fd"][-1:] in ("/", os.sep) else last["-Fd"], pdb)
    for option, kind in _SIDE_OUTPUTS.items():
        if option in last and (data := _output(result, kind)[0]):
            _write(last[option], data)
    # A root signature has no listing, and the executable writes these words in its place.
    listing = b"Disassembly failed" if last.get("-T", "").startswith("rootsig") else None
    if "-Fh" in last:
        name = last.get("-Vn", "g_" + last.get("-E", "main"))
        _write(last["-Fh"], _header(name, code, listing or _disassemble(compiler, code)))
    if "-Fc" in last or not last.keys() & {"-Fo", "-Fd", "-Fh"}:
        listing = listing or _disassemble(compiler, code)
        if not listing:
            raise DriverError("the library disassembles only DXIL: use -Fo, or a dxc executable")
        _write(last.get("-Fc", 1), listing)


def _disassemble(compiler: _Object, code: bytes) -> bytes:
    if not code.startswith(b"DXBC"):
        return b""
    result = compiler.make(1, byref(_Buffer(code, len(code), 0)), _guid(_RESULT))
    listing = _output(result, _DISASSEMBLY)[0].rstrip(b"\0")
    result.release()
    return listing


def _header(name: str, code: bytes, listing: bytes) -> bytes:
    """What `-Fh` writes: the listing, compiled out, then twelve bytes to a line, with CRLF."""
    rows = (code[at : at + 12].hex(" ") for at in range(0, len(code), 12))
    array = ",\n".join("  0x" + row.replace(" ", ", 0x") for row in rows)
    declaration = f"\n#endif\n\nconst unsigned char {name}[] = {{\n{array}\n}};\n"
    return (b"#if 0\n" + listing + declaration.encode()).replace(b"\n", b"\r\n")


def _write(target: str | int, data: bytes) -> None:
    with open(target, "wb", closefd=isinstance(target, str)) as file:
        file.write(data)


if __name__ == "__main__":
    try:
        sys.exit(compile_once(load(sys.argv[1]), sys.argv[2:]))
    except (OSError, AttributeError, DriverError) as failure:
        sys.exit(f"dxc failed : {failure}")
