"""Runs `dxc_driver.py` on dxcompiler.dll, with a shuffled heap and a list of what it looks up.

It takes the same arguments, and the variables that `family.WindowsLibrary` describes. These things
are kept out of that file, since any code in it moves the heap that a seed gives on Linux.
"""

import ctypes
import os
import sys
from ctypes import CFUNCTYPE, POINTER, c_int32, c_size_t, c_uint32, c_void_p

if __name__ == "__main__":
    sys.path.append(__file__.rsplit(os.sep, 3)[0])  # Python was started without its packages.

from workers.compilers.dxc_driver import DriverError, Library, _guid, _Object, compile_once

assert sys.platform == "win32"

_BLOCKS = 4000
_UNKNOWN = "00000000-0000-0000-c000-000000000046"
_INCLUDE_HANDLER = "7f61fc7d-950d-467f-b3e3-3c02fb49187c"
_NO_INTERFACE = -0x7FFFBFFE
_BY_ITS_MARK = 0


class _WatchedIncludes(_Object):
    """An IDxcIncludeHandler that notes each name, found or not, and leaves the rest to DXC's."""

    def __init__(self, default: _Object, names: list[str]) -> None:
        super().__init__(default.base)
        self._default, self._names = default, names
        count = CFUNCTYPE(c_uint32, c_void_p)(lambda _: 1)
        self._methods = (
            CFUNCTYPE(c_int32, c_void_p, c_void_p, POINTER(c_void_p))(self._query),
            count,
            count,
            CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p)(self._load),
        )
        self._table = (c_void_p * 4)(*(ctypes.cast(each, c_void_p) for each in self._methods))
        self._instance = c_void_p(ctypes.addressof(self._table))
        self.pointer = c_void_p(ctypes.addressof(self._instance))

    def release(self) -> None:
        self._default.release()

    def _query(self, this: int, interface: int, out: "ctypes._Pointer[c_void_p]") -> int:
        known = ctypes.string_at(interface, 16) in map(_guid, (_UNKNOWN, _INCLUDE_HANDLER))
        out[0] = this if known else None
        return 0 if known else _NO_INTERFACE

    def _load(self, this: int, name: int, blob: int) -> int:
        self._names.append(ctypes.wstring_at(name))
        return self._default.call(0, c_void_p(name), c_void_p(blob))


class _Dll(Library):
    """A loaded dxcompiler.dll."""

    def __init__(self, path: str) -> None:
        # DXC asks for its validator, which signs the output, by bare name.
        validator = path[: path.rfind(os.sep) + 1] + "dxil.dll"
        if os.access(validator, os.R_OK):
            ctypes.CDLL(validator)
        super().__init__(path)
        self.looked_up: list[str] = []

    def source(self, path: str) -> tuple[bytes, int]:
        self.looked_up.append(path)
        data, code_page = super().source(path)
        return data, _BY_ITS_MARK if data.startswith((b"\xff\xfe", b"\xfe\xff")) else code_page

    def include_handler(self, utils: _Object) -> _Object:
        return _WatchedIncludes(super().include_handler(utils), self.looked_up)


def shuffle_heap(seed: int) -> None:
    """Leaves holes in the heap that the library allocates from, so that its objects change order.

    Bundles hold seeds, so the numbers are drawn by a rule of our own (Knuth's for MMIX).
    """
    kernel = ctypes.WinDLL("kernel32")
    kernel.GetProcessHeap.restype = kernel.HeapAlloc.restype = c_void_p
    heap = c_void_p(kernel.GetProcessHeap())
    blocks = []
    for _ in range(_BLOCKS):
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        size = 16 + (seed >> 32) % (64 << (seed >> 62) * 2)
        blocks.append((seed >> 16 & 0xFFFF, kernel.HeapAlloc(heap, 0, c_size_t(size))))
    # The sort must not look at the addresses, which differ from one process to the next.
    for _, block in sorted(blocks, key=lambda pair: pair[0])[: _BLOCKS // 2]:
        kernel.HeapFree(heap, 0, c_void_p(block))


def main() -> int:
    library, status = _Dll(sys.argv[1]), 0
    if seed := os.environ.get("SHADERAUDIT_HEAP_SEED"):
        shuffle_heap(int(seed))
    for _ in range(int(os.environ.get("SHADERAUDIT_COMPILES", "1"))):
        status = status or compile_once(library, sys.argv[2:])
    if listing := os.environ.get("SHADERAUDIT_READS"):
        paths = map(os.path.abspath, library.looked_up)
        with open(listing, "wb") as file:  # noqa: PTH123 (importing pathlib would slow every run)
            file.write(os.fsencode("\0".join(paths)))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, AttributeError, DriverError) as failure:
        sys.exit(f"dxc failed : {failure}")
