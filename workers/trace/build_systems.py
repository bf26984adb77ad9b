"""What is known of build systems: which programs are one, and which files are their own records."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_NAMES = re.compile(
    r"g?make|bmake|ninja|samu|cmake|ctest|meson(\.py)?|cargo|scons|bazel(isk)?|buck2?|gn|xmake"
    r"|premake\d?|tup|waf|msbuild|fbuild|gradlew?|mvn|configure|config\.status|autoreconf"
)
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da)?sh")
# With these words the program does one job for a build system, like any other tool.
_AS_A_TOOL = {"cmake": {"-E", "-P"}, "meson": {"--internal"}, "meson.py": {"--internal"}}
_CMAKE_OWN_JOBS = {"cmake_depends", "cmake_progress_start", "cmake_echo_color"}

_RECORDS = re.compile(
    r"""/(
        \.ninja_(log|deps|lock)$
      | CMakeFiles/(CMake(Output|Error)\.log$|CMakeConfigureLog\.yaml$|Progress/)
      | CMakeFiles/\d+\.\d+\.[^/]*(?<!\.dir)/
      | CMakeFiles/.*(compiler_)?depend\.(make|internal|ts)$
      | \.cmake/api/ | Testing/Temporary/
      | meson-(logs|private|info)/
      | config\.log$ | autom4te\.cache/ | \.sconsign[^/]*$
      | \.fingerprint/ | \.rustc_info\.json$ | \.cargo-\w*-?lock$
      | \.git/ | hsperfdata_[^/]+/
    )""",
    re.VERBOSE,
)
_COMPILES_PYTHON = re.compile(r"compileall|py_?compile")

NOISE = frozenset(
    """_ PWD OLDPWD SHLVL MAKEFLAGS MFLAGS MAKELEVEL MAKEOVERRIDES MAKE_TERMOUT MAKE_TERMERR
    CARGO_MAKEFLAGS FAKETIME_SHARED""".split()  # noqa: SIM905
)
"""Variables that only tell of the shell or the build system round a command, such as its pipes."""


def is_build_system(words: Sequence[str]) -> bool:
    """Tells whether a command's job is to decide what else runs, so that it is never repeated."""
    name, *rest = (word.rpartition("/")[2] for word in words[:3])
    if rest and _INTERPRETER.fullmatch(name):
        name = rest[0]
    if not _NAMES.fullmatch(name):
        return False
    return _AS_A_TOOL.get(name, set()).isdisjoint(words) or not _CMAKE_OWN_JOBS.isdisjoint(rest)


def is_record(path: str, words: Sequence[str] = ()) -> bool:
    """Tells whether a file is a build system's log or cache, which differs in every build.

    `words` are those of the command that wrote it: Python's cache is an output if it was asked for.
    """
    if "/__pycache__/" in path:
        return not _COMPILES_PYTHON.search(" ".join(words))
    if "/incremental/" in path and any(word.startswith("incremental=") for word in words):
        return True  # Of rustc.
    return bool(_RECORDS.search(path))


def is_tool_cache(path: str, root: str) -> bool:
    """Tells whether a file outside the source root is hidden, or in a hidden folder of HOME."""
    home = os.path.realpath(Path.home())
    first = path.removeprefix(f"{home}/").partition("/")[0]
    in_home = first.startswith(".") and not f"{root}/".startswith(f"{home}/{first}/")
    return not path.startswith(f"{root}/") and (in_home or Path(path).name.startswith("."))
