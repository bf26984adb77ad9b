"""Tells which commands of other programs may be compiles, and so must be reported as skipped."""

import re
from collections.abc import Sequence
from itertools import pairwise

from workers.compilers.families import SOURCE_SUFFIXES, family_of, toolchain_name

PIPED = "its source came through a pipe"

# Languages that no family of ours compiles, but a registered or unknown compiler may.
_OTHER_SUFFIXES = ".metal .wgsl .pssl .cg .sc .ispc .swift .zig .s .asm .c++ .cppm .ixx .f90"
_SUFFIXES = (*SOURCE_SUFFIXES, *_OTHER_SUFFIXES.split())
# Programs that handle source files and compile none.
_UTILITIES = frozenset(
    """[ test echo echo. printf rem if for title type cat head tail wc sort uniq cut tr tee sed awk
    gawk mawk grep egrep rg find ls dir stat file cmp diff patch cp copy xcopy robocopy rsync mv
    move ren ln mklink install rm del erase mkdir md rmdir touch chmod chown attrib basename dirname
    realpath readlink mktemp md5sum sha1sum sha256sum xxd tar zip unzip gzip git p4 svn curl wget
    cmake ctest make gmake nmake ninja msbuild tracker ar ranlib llvm-ar ctags dos2unix unix2dos
    llvm-dis llvm-nm spirv-val spirv-dis bin2c clang-format clang-tidy
    clang-scan-deps shaderaudit""".split()  # noqa: SIM905
)
# What follows `cmake -E` when it only prints, or handles files.
_CMAKE_UTILITY = re.compile("cmake_|compare_|copy|create_|echo|make_dir|remove|rename|rm|tar|touch")
# As "Compiling a.hlsl", "warning: ..." or "a.c:3:1: ...", which logs hold between their commands.
_PROSE = re.compile(r"[A-Z][a-z]+|.*:|[\W\d]+|.*\(\d[\d,-]*\)")


def is_source(word: str) -> bool:
    return word.lower().endswith(_SUFFIXES)


def may_compile(words: Sequence[str]) -> bool:
    """Says whether a command of a program that we do not know names a source file."""
    has_options = any(word.startswith(("-", "/")) and not is_source(word) for word in words[1:])
    is_prose = _PROSE.fullmatch(words[0]) and not (words[0].isalpha() and has_options)
    return any(map(is_source, words[1:])) and _name(words) not in _UTILITIES and not is_prose


def compiler_within(words: Sequence[str]) -> str | None:
    """Finds a compiler's command inside another, as after `do`, `xargs` or a time of day."""
    rest = " ".join(words)
    if _only_handles_files(words):
        # Only what follows a separator that was not taken for one can be a command.
        rest = "".join(re.split("[;&|]", rest, maxsplit=1)[1:])
    pieces = re.split(r"[\s;&|]+", rest)
    for word, after in pairwise(pieces):
        is_program = "=" not in word and not word.startswith("-") and family_of(word)
        if is_program and (after.startswith(("-", "/", "$", "%")) or is_source(after)):
            return toolchain_name(word)
    return compiler_beside_source(pieces)


def compiler_beside_source(words: Sequence[str]) -> str | None:
    """Names a compiler that stands anywhere in these words, if a source does too."""
    pieces = re.split(r"[\s;&|=]+", " ".join(words))
    compilers = (piece for piece in pieces if not piece.startswith("-") and family_of(piece))
    return next(map(toolchain_name, compilers), None) if any(map(is_source, pieces)) else None


def _name(words: Sequence[str]) -> str:
    return re.sub(r"-\d+$", "", toolchain_name(words[0]).lower())


def _only_handles_files(words: Sequence[str]) -> bool:
    name = _name(words)
    if name == "cmake":
        return len(words) > 2 and words[1] == "-E" and bool(_CMAKE_UTILITY.match(words[2]))
    return name in _UTILITIES and name not in ("for", "if", "find")


def unknown_compiler(program: str) -> str:
    """Gives the reason why a command of this program was skipped."""
    return f"{toolchain_name(program)[:60]} is neither a known compiler nor a registered toolchain"


def reads_pipe(words: Sequence[str]) -> bool:
    """Says whether a compiler makes a file from its standard input, which a probe does not."""
    piped = any(word in ("-", "--stdin") and before != "-o" for before, word in pairwise(words))
    return piped and not {"/dev/null", "-E"}.intersection(words)
