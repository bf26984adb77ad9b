"""Times the decoding and comparing of bitcode, on modules that clang makes here and now.

Each figure is the processor time of a whole process and its children, the least of a few runs.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.usage import Usage, usage_of

_SHADERAUDIT = Path(sys.executable).parent / "shaderaudit"
_MODULE_BYTES = 4_000_000
_FLAGS = ("-std=c++17", "-O2", "-g", "-flto=thin", "-c", "-w")

CONTAINERS = """
#include <algorithm>
#include <deque>
#include <map>
#include <vector>
namespace unit000 {
struct Item { int id; float weight; bool operator<(const Item &o) const { return id < o.id; } };
int tally(std::deque<Item> &queue, std::vector<Item> items) {
    std::map<Item, int> counts;
    std::stable_sort(items.begin(), items.end());
    for (const Item &item : items) queue.insert(queue.begin() + counts[item]++, item);
    std::sort(queue.begin(), queue.end());
    return counts.size();
}
}
"""
PATTERNS = """
#include <regex>
bool find(const std::string &pattern, const std::string &text) {
    std::smatch match;
    return std::regex_search(text, match, std::regex(pattern));
}
std::wstring censor(const std::wstring &pattern, const std::wstring &text) {
    return std::regex_replace(text, std::wregex(pattern), L"*");
}
"""
_DECODE = """
import gc, sys
from bitcode.bitstream.reader import read_bitstream
from bitcode.budget import Budget
gc.disable()
read_bitstream(open(sys.argv[1], "rb").read(), Budget(600))
"""


def figures(scratch: Path) -> Iterator[Figure]:
    a, b = (_large_module(scratch, folder) for folder in ("first", "second-try"))
    yield from build_path_diff(a, b)
    yield decoding(a)
    yield from link_order_scaling(scratch)


def build_path_diff(a: Path, b: Path) -> Iterator[Figure]:
    ours, theirs = cost(_SHADERAUDIT, "diff", a, b, status=1), cost("diffoscope", a, b, status=1)
    work = f"`diff` of two {size_of(a)} modules that differ in build path"
    yield Figure(work, "diffoscope", ours.seconds, theirs.seconds, "s", 0.2)
    yield Figure(f"Memory for {work}", "the limit", ours.megabytes, 500, "MB", 1)


def decoding(module: Path) -> Figure:
    ours = cost(sys.executable, "-P", "-c", _DECODE, module)
    theirs = cost(llvm_program("llvm-bcanalyzer"), "--dump", module)
    work = f"Decoding a {size_of(module)} module"
    return Figure(work, "llvm-bcanalyzer --dump", ours.seconds, theirs.seconds, "s", 5)


def link_order_scaling(scratch: Path) -> Iterator[Figure]:
    units = _units(scratch)
    small = _linked_pair(scratch / "small", units, _MODULE_BYTES)
    large = _linked_pair(scratch / "large", units, 10 * small[0].stat().st_size)
    # By default, the command gives up explaining after a minute.
    diff = _SHADERAUDIT, "diff", "--seconds=3600"
    theirs, ours = cost(*diff, *small, status=1), cost(*diff, *large, status=1, runs=1)
    work = f"two {size_of(large[0])} modules linked in different orders"
    peer = f"the same at {size_of(small[0])}"
    yield Figure(f"`diff` of {work}", peer, ours.seconds, theirs.seconds, "s", 11)
    yield Figure(f"Memory for `diff` of {work}", "the limit", ours.megabytes, 1500, "MB", 1)


def _large_module(scratch: Path, folder: str) -> Path:
    (scratch / "large.cpp").write_text(CONTAINERS + PATTERNS)
    folder_flag = f"-fdebug-compilation-dir=/build/{folder}"
    _run(scratch, "clang++", *_FLAGS, folder_flag, "large.cpp", "-o", f"{folder}.bc")
    return scratch / f"{folder}.bc"


def _units(scratch: Path) -> list[Path]:
    """Copies of one compiled unit under other names, which is quicker than compiling each."""
    (scratch / "unit000.cpp").write_text(CONTAINERS)
    _run(scratch, "clang++", *_FLAGS, "unit000.cpp", "-o", "unit.bc")
    _run(scratch, "opt", "-S", "unit.bc", "-o", "unit.ll")
    text = (scratch / "unit.ll").read_text()
    # A linked unit is smaller than a lone one, as the units share the standard library's types.
    count = 16 * _MODULE_BYTES // (scratch / "unit.bc").stat().st_size
    names = [f"unit{number:03}" for number in range(count)]
    for name in names:
        (scratch / "unit.ll").write_text(text.replace("unit000", name))
        _run(scratch, "llvm-as", "--disable-verify", "unit.ll", "-o", f"{name}.bc")
    return [scratch / f"{name}.bc" for name in names]


def _linked_pair(folder: Path, units: list[Path], size: int) -> tuple[Path, Path]:
    """As many units as come nearest to `size`, linked forwards and backwards."""
    folder.mkdir(exist_ok=True)
    count = size // units[0].stat().st_size
    _run(folder, "llvm-link", *units[:count], "-o", "a.bc")
    count = round(count * size / (folder / "a.bc").stat().st_size)
    _run(folder, "llvm-link", *units[:count], "-o", "a.bc")
    _run(folder, "llvm-link", *reversed(units[:count]), "-o", "b.bc")
    return folder / "a.bc", folder / "b.bc"


def llvm_program(name: str) -> str:
    """The newest installed release of an LLVM program."""
    found = (shutil.which(f"{name}-{release}") for release in range(22, 13, -1))
    return next(filter(None, found), name)


def _run(folder: Path, name: str, *args: str | Path) -> None:
    subprocess.run([llvm_program(name), *args], cwd=folder, check=True)


def cost(*command: str | Path, status: int = 0, runs: int = 3) -> Usage:
    return min(usage_of(*command, status=status) for _ in range(runs))


def size_of(path: Path) -> str:
    return f"{path.stat().st_size / 1e6:.1f} MB"
