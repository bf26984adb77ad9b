"""What each argument of a compiler's command is for, with one table for each family."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from workers.commands.words import Family
from workers.compilers import dxc_driver as driver


class Use(Enum):
    SETTING = auto()
    SOURCE = auto()
    READ = auto()
    """A file that is read, but is not what is compiled."""
    SEARCH = auto()
    """A folder in which includes are sought."""
    OUTPUT = auto()
    PREFIX = auto()
    """The OLD of an `OLD=NEW` that rewrites recorded paths."""
    ASIDE = auto()
    """Asks for a depfile or a log. These are dropped: they are not what a build is judged on."""


@dataclass(frozen=True, slots=True)
class Argument:
    option: str
    """In its usual spelling; empty for a source."""
    value: str
    """Its last value, which is the end of the last of `words`."""
    words: tuple[str, ...]
    use: Use
    complete: bool = True
    """False if the command ends before its values do."""

    def with_value(self, value: str) -> "Argument":
        last = self.words[-1].removesuffix(self.value) + value
        return replace(self, value=value, words=(*self.words[:-1], last))


def _uses(**options: str) -> dict[str, Use]:
    return {name: Use[use.upper()] for use, names in options.items() for name in names.split()}


_DXC_USES = _uses(
    search="-I",
    read="-setrootsignature -verifyrootsignature -setprivate -import-binding-table",
    output="-Fo -Fd -Fh -Fc -Fi -Fre -Frs -Fsh",
    aside="-M -MD -MF -Fe",
)


@dataclass(frozen=True, slots=True)
class _Table:
    separate: Mapping[str, Use]
    """Options whose value may be the next word."""
    joined: Mapping[str, Use]
    """Options whose value may follow in the same word. The first that fits is taken."""
    asides: frozenset[str] = frozenset()


_CLANG_EITHER = _uses(
    search="-I -isystem-after -isystem -iquote -idirafter -isysroot",
    read="-include-pch -include -imacros",
    output="-o",
    aside="-MF -MT -MQ -MJ",
)
_CLANG = _Table(
    separate=_CLANG_EITHER
    | _uses(
        search="--sysroot --include-directory",
        read="--include --config -mlink-builtin-bitcode -mlink-bitcode-file",
        output="--output",
        aside="--serialize-diagnostics -serialize-diagnostics -dependency-file",
        setting="-D -U -x -l -L -B -F -T -u -z -e -target -arch -mllvm -Xclang -Xlinker --param "
        "-Xassembler -Xpreprocessor -Xanalyzer -Xarch_host -Xarch_device -Xopenmp-target "
        "-Xcuda-ptxas -Xoffload-linker -framework -iframework -iprefix -iwithprefix -rpath "
        "-iwithprefixbefore -resource-dir -working-directory -fdebug-compilation-dir -triple "
        "--std --language --define-macro --undefine-macro",
    ),
    joined=_uses(
        setting="-object -objc",
        search="--sysroot= --include-directory=",
        read="--include= --config= -fplugin= -fpass-plugin= -fprofile-use= -fprofile-instr-use= "
        "-fprofile-sample-use= -fprofile-list= -fsanitize-ignorelist= -fmodule-map-file=",
        output="--output=",
        prefix="-ffile-prefix-map= -fdebug-prefix-map= -fmacro-prefix-map= -fcoverage-prefix-map=",
        aside="-Wp,-MD, -Wp,-MMD,",
    )
    | _CLANG_EITHER,
    asides=frozenset(("-MD", "-MMD", "-MP", "-MG", "-MV")),
)
# LLVM's tools take every option with one dash or two, and its value after `=` or as a word.
_LLVM_OPTIONS = {
    dashes + name: use
    for dashes in ("", "-")
    for name, use in _uses(
        output="-o",
        read="-override -load -load-pass-plugin -summary-index -sample-profile-file -profile-file",
        setting="-p -passes -aa-pipeline -mtriple -march -mcpu -mattr -data-layout -import",
    ).items()
}
_LLVM = _Table(_LLVM_OPTIONS, {f"{name}=": use for name, use in _LLVM_OPTIONS.items()})
_TABLES = {
    Family.CLANG: _CLANG,
    Family.LLVM_LINK: _LLVM,
    Family.OPT: _LLVM,
    Family.OTHER: _Table(_uses(output="-o"), {}),
}


def read_arguments(args: Sequence[str], family: Family) -> list[Argument]:
    """The words after a command's first, grouped into arguments."""
    if family == Family.DXC:
        return list(_read_dxc(args))
    return list(_read_by_table(args, _TABLES[family]))


def _read_dxc(args: Sequence[str]) -> Iterator[Argument]:
    for option, values, words in driver.scan(tuple(args)):
        use = _DXC_USES.get(option, Use.SETTING) if option else Use.SOURCE
        complete = len(values) >= driver.VALUE_COUNTS.get(option, 0)
        yield Argument(option, values[-1] if values else "", tuple(words), use, complete)


def _read_by_table(args: Sequence[str], table: _Table) -> Iterator[Argument]:
    joined = tuple(table.joined)
    at = 0
    while at < len(args):
        word = args[at]
        passed_on = tuple(args[at : at + 4])
        if passed_on[::2] == ("-Xclang",) * 2 and passed_on[1] in table.separate:
            # As CMake writes it: -Xclang -include-pch -Xclang FILE
            use = table.separate[passed_on[1]]
            argument = Argument(word, passed_on[-1], passed_on, use, len(passed_on) == 4)
        elif word in table.separate:
            words = tuple(args[at : at + 2])
            argument = Argument(
                word, "".join(words[1:]), words, table.separate[word], len(words) == 2
            )
        elif word.startswith(joined):
            option = next(filter(word.startswith, joined))
            argument = Argument(option, word[len(option) :], (word,), table.joined[option])
        elif word.startswith("-"):
            argument = Argument(
                word, "", (word,), Use.ASIDE if word in table.asides else Use.SETTING
            )
        else:
            argument = Argument("", word, (word,), Use.SOURCE)
        yield argument
        at += len(argument.words)
