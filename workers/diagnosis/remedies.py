"""Chooses what to do about a fault, from its factors, its findings and the programs that it ran.

A remedy must cure. So each has a row below that says when it applies, and none is given that the
build has tried already. A compiler's own remedies are in its family.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bitcode.comparison import Clue, Comparison, Finding, Kind
from workers.compilers.families import guess_family, installed_family
from workers.compilers.family import Family
from workers.compilers.known_faults import resembles
from workers.model.conditions import Factor
from workers.model.faults import KnownFault
from workers.model.request import SOURCE_ROOT


class _Remedy(NamedTuple):
    """The patterns are sought in all of an action's commands and variables."""

    factor: Factor
    text: str
    command: str = ""
    tried: str = ""
    """Matches if the build does this already."""
    part: str = ""
    """If given, some finding must be in a part of this name."""
    record: str = ""
    """The same, for a finding's kind of record."""
    clue: Clue | None = None
    """The same, for one of a finding's clues."""

    def explained(self, findings: Sequence[Finding]) -> list[Finding]:
        return [
            finding
            for finding in findings
            if self.part in ("", finding.part)
            and self.record in ("", finding.record)
            and (self.clue is None or self.clue in finding.clues)
        ]


def _program(names: str) -> str:
    """Gives a pattern for a program's name, with any folder, target and release."""
    before, after = r"(?<![^\s/\\;|&(`\"'=])", r"(?![^\s;|&)`\"'])"
    return rf"{before}(?:\w[\w.]*-)*?(?:{names})(?:-?\d[\d.]*)?(?:\.exe)?{after}"


_PYTHON = rf"{_program('python|pypy')}|\.py\b"
_CLANG = _program(r"clang|clang\+\+")
_GCC = _program(r"gcc|g\+\+|cc|c\+\+")
_TAR, _GZIP, _ZIP, _AR = (_program(name) for name in ("g?tar", "gzip|pigz", "zip", "ar|ranlib"))
_MICROSOFT = rf"{_program('cl|link|llvm-lib|lib[.]exe')}|--driver-mode=cl\b"
_MINGW = r"mingw|windows-gnu"
_AR_IS_STEADY = rf"{_AR} -?[a-zA-TV-Z]*D"
_USE_AR_D = "Give `ar` and `ranlib` the modifier D and not U, as in `ar rcsD`."
_GCC_NEEDS_A_SEED = rf"^(?=.*{_GCC})(?=.* (?:-flto|--coverage|-fprofile-|-ftest-coverage))"
_SEED_GCC = "Add -frandom-seed=NAME, with a name of its own for each source, such as its path."

_REMEDIES = (
    _Remedy(
        Factor.TIME,
        "Add /Brepro, which keeps the time out of the file's header.",
        _MICROSOFT,
        r"(?i)[/-]Brepro",
        record="TIMESTAMP",
    ),
    _Remedy(
        Factor.TIME,
        "Add -mno-incremental-linker-compatible, which keeps the time out of the object's header.",
        rf"^(?=.*{_CLANG})(?=.* -c\b)",
        "-mno-incremental-linker-compatible|--driver-mode=cl",
        record="TIMESTAMP",
    ),
    _Remedy(
        Factor.TIME,
        "Link with -Wl,--no-insert-timestamp, which keeps the time out of the program's header.",
        rf"^(?=.*(?:{_MINGW}))(?!.* -c\b)",
        "--no-insert-timestamp",
        record="TIMESTAMP",
    ),
    _Remedy(
        Factor.TIME,
        "Add -Xclang -fno-pch-timestamp: a precompiled header holds the dates of its sources.",
        rf"^(?=.*{_CLANG})(?=.*(?:-x ?\S+-header|-emit-pch|-o \S+\.pch))",
        "-fno-pch-timestamp",
    ),
    _Remedy(
        Factor.TIME,
        "Use `gzip -n`, which stores neither the date nor the name of its input.",
        _GZIP,
        rf"{_GZIP}[^|;&]* (?:-\w*n|--no-name)",
        part="gzip",
    ),
    _Remedy(Factor.TIME, "Pass mtime=0 to Python's GzipFile.", _PYTHON, part="gzip"),
    _Remedy(
        Factor.TIME,
        "Give tar --mtime=@0, or the date of the commit, for the dates of its members.",
        _TAR,
        "--mtime",
        part="tar",
    ),
    _Remedy(
        Factor.TIME,
        "Give tar --format=gnu, since its pax headers also hold times of access and change.",
        rf"{_TAR}.*(?:--format[= ](?:pax|posix)|--posix)",
        "delete=atime",
        part="tar",
    ),
    _Remedy(Factor.TIME, "Give each TarInfo a fixed mtime before adding it.", _PYTHON, part="tar"),
    _Remedy(
        Factor.TIME,
        "A zip holds the date of each file: fix those with `touch -d 1980-01-02`; use `zip -X`.",
        _ZIP,
        part="zip",
    ),
    _Remedy(
        Factor.TIME,
        "A zip holds the date of each file: add members with ZipFile.writestr and a ZipInfo whose "
        "date_time is fixed.",
        _PYTHON,
        part="zip",
    ),
    _Remedy(Factor.TIME, _USE_AR_D, _AR, _AR_IS_STEADY, part="archive"),
    _Remedy(
        Factor.TIME,
        "Take the date from the commit: `date -u -d @$SOURCE_DATE_EPOCH`, with that variable set.",
        _program("date"),
        r"date[^|;&)]* (?:-d|--date)",
    ),
    _Remedy(
        Factor.USER,
        "Give tar --owner=0 --group=0 --numeric-owner.",
        _TAR,
        "--owner",
        part="tar",
    ),
    _Remedy(Factor.USER, _USE_AR_D, _AR, _AR_IS_STEADY, part="archive"),
    _Remedy(Factor.USER, "Use `zip -X`, which stores no owners.", _ZIP, r" -\w*X", part="zip"),
    _Remedy(Factor.ORDER, "Give tar --sort=name.", _TAR, "--sort=name", part="tar"),
    _Remedy(
        Factor.ORDER,
        "Give zip its files in a fixed order: `find . -type f | LC_ALL=C sort | zip -@ ARCHIVE`.",
        rf"{_ZIP}[^|;&]* -\w*r",
    ),
    _Remedy(
        Factor.ORDER,
        "Sort what `find` prints: `find ... | LC_ALL=C sort`.",
        _program("find"),
        _program("sort"),
    ),
    _Remedy(
        Factor.ORDER,
        "Put sorted() round what the script takes from os.listdir, os.walk, glob or iterdir.",
        _PYTHON,
    ),
    _Remedy(
        Factor.RANDOM,
        "Link with --build-id=sha1, which is a hash of the output, in place of a random build id.",
        "--build-id=uuid",
    ),
    # gcc draws its seed from /dev/urandom, or else from the clock.
    _Remedy(Factor.RANDOM, _SEED_GCC, _GCC_NEEDS_A_SEED, "-frandom-seed"),
    _Remedy(Factor.TIME, _SEED_GCC, _GCC_NEEDS_A_SEED, "-frandom-seed"),
    _Remedy(
        Factor.RANDOM,
        "Derive the UUID from the contents, as a version 5 UUID is, instead of drawing one.",
        tried="--build-id=uuid",
        clue=Clue.UUID,
    ),
    _Remedy(
        Factor.RANDOM,
        "If the script loops over a set, put sorted() round that, or set PYTHONHASHSEED=0. If it "
        "draws random numbers or names, seed them or derive them from its input.",
        _PYTHON,
        r"PYTHONHASHSEED=\d",
    ),
    _Remedy(
        Factor.RANDOM,
        "If the script loops over a hash, sort its keys, or set PERL_HASH_SEED=0.",
        rf"{_program('perl')}|\.pl\b",
        "PERL_HASH_SEED=",
    ),
    _Remedy(
        Factor.INODE,
        "OpenMP names each kernel after the device and inode numbers of its source, and no flag "
        "stops that. Keep these objects out of shared caches, and build host and device together.",
        "-fopenmp",
    ),
    _Remedy(
        Factor.PATH,
        "Add --remap-path-prefix=$PWD=. to the command.",
        _program("rustc"),
        "--remap-path-prefix",
    ),
)

_IN_THE_WORDS = {
    Factor.TIME: "The command itself holds the date, as `$(shell date)` puts it there. Take it "
    "from the commit instead: `date -u -d @$SOURCE_DATE_EPOCH`, with that variable set.",
    Factor.ORDER: "The command names its files in the order of a listing. Sort them, with "
    "`find ... | LC_ALL=C sort` or make's `$(sort ...)`.",
    Factor.USER: "The command itself holds the user or host name, as `$(shell hostname)` puts it "
    "there. Leave it out, or pass a fixed name.",
    Factor.RANDOM: "The command itself holds a random name, as `mktemp` gives. Use a fixed one.",
    Factor.PROCESS: "The command itself holds a process id, as `$$` gives. Use a fixed name.",
}
_GENERAL = {
    Factor.HEAP: "The output follows the addresses of objects in memory: look for a set or a map "
    "that is keyed on pointers, or for memory that is read before it is written.",
    Factor.PATH: "The program records the folder in which it runs: build at one path everywhere.",
    Factor.TIME: "Keep the time of the build and the dates of files out of the output, or use the "
    "date of the commit.",
    Factor.ENVIRONMENT: "Run the build with a fixed environment, as `env -i` does.",
    Factor.USER: "Keep user and host names out of the output, or build under fixed ones.",
    Factor.CPUS: "Give the program a fixed number of threads.",
    Factor.PROCESS: "Keep the process id out of the output, and out of names that it records.",
    Factor.ORDER: "Sort the names that the program takes from the listing of a folder.",
    Factor.RANDOM: "Give the program a fixed seed, loop over hash tables in sorted order, and have "
    "threads write their results in a fixed order.",
    Factor.INODE: "Keep the device and inode numbers of files out of the output.",
}
_COMPILER_FAULT = (
    "This is a fault of the compiler, and no flag cures it: try another release, and report it "
    "with the bundle."
)
_LOCALE = {"TZ": "UTC", "LC_ALL": "C.UTF-8"}


def remedies(
    factors: Sequence[Factor],
    commands: Sequence[Sequence[str]],
    comparison: Comparison,
    *,
    env: Mapping[str, str] | None = None,
    root: str = SOURCE_ROOT,
    words_vary: bool = False,
    known: Sequence[KnownFault] | None = None,
    family: Family | None = None,
) -> list[str]:
    """Says what to do about each factor of one action, given the words of all that it ran.

    `words_vary` says that those words themselves differ between the runs. `root` is how they spell
    the source root. `known` and the compiler's `family` are worked out if they are not given.
    """
    families = [(family or _family_of(words), words) for words in commands if words]
    compilers = [(each, words) for each, words in families if not each.opaque]
    known = resembles(comparison, factors) if known is None else known
    advisor = _Advisor(commands, compilers, comparison, env or {}, root)
    found: list[str] = []
    for factor in factors:
        if words_vary and factor in _IN_THE_WORDS:
            found.append(_IN_THE_WORDS[factor])
        elif factor is Factor.HEAP:
            found += advisor.for_the_heap(known)
        else:
            found += advisor.for_factor(factor)
    return [*dict.fromkeys(found)]


def _family_of(words: Sequence[str]) -> Family:
    named = installed_family(words[0])
    return named if named.opaque else guess_family(words)


class _Advisor(NamedTuple):
    commands: Sequence[Sequence[str]]
    compilers: Sequence[tuple[Family, Sequence[str]]]
    comparison: Comparison
    env: Mapping[str, str]
    root: str

    def for_the_heap(self, known: Sequence[KnownFault]) -> Iterator[str]:
        general = _COMPILER_FAULT if self.compilers else _GENERAL[Factor.HEAP]
        yield from [fault.remedy for fault in known] or [general]
        for family, words in self.compilers[:1]:
            yield from family.workarounds(words, self.comparison)

    def for_factor(self, factor: Factor) -> Iterator[str]:
        """Gives the remedies that fit, and a wider one if they leave a date unexplained."""
        words = (word for command in self.commands for word in command)
        text = " ".join([*words, *map("=".join, self.env.items())]).replace("\n", " ; ")
        causes = [f for f in self.comparison.findings if f.kind is not Kind.DERIVED]
        explained: set[int] = set()
        is_answered = False
        for remedy in _REMEDIES:
            if remedy.factor is not factor or not re.search(remedy.command, text):
                continue
            findings = remedy.explained(causes)
            needs_finding = remedy.part or remedy.record or remedy.clue
            is_tried = remedy.tried and re.search(remedy.tried, text)
            if not is_tried and (findings or not needs_finding):
                explained.update(map(id, findings))
                is_answered = True
                yield remedy.text
        rest = (finding for finding in causes if id(finding) not in explained)
        if not is_answered or (factor is Factor.TIME and any(Clue.DATE in f.clues for f in rest)):
            yield self._wider(factor)

    def _wider(self, factor: Factor) -> str:
        for family, words in self.compilers:
            if own := family.remedy(factor, words, self.env):
                return own
        if factor is Factor.LOCALE:
            missing = [f"{name}={value}" for name, value in _LOCALE.items() if name not in self.env]
            return f"Set {' and '.join(missing or ['LANGUAGE=C'])} for the build."
        is_absolute = any(self.root in word for words in self.commands for word in words[1:])
        if factor is Factor.PATH and is_absolute:
            return "Name sources, includes and outputs by relative paths, or build at one path."
        if factor is Factor.PROCESS and any(family.library for family, _ in self.compilers):
            return "Start a new process for each compile, and report it with the bundle."
        return _GENERAL[factor]
