"""What the rest of the product may ask about a family of compilers.

To add a family, write a subclass of `Family` in a module beside this one, and list it in
`families.py`. No code outside this package names a family or tests for one.
"""

import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from bitcode.comparison import Comparison
from workers.compilers.arguments import Argument, Options, Quoting, Use, uses, values
from workers.model.conditions import Factor
from workers.model.roles import Role

if TYPE_CHECKING:
    from bitcode.embedded_source import EmbeddedCompile

RELEASE = r"([-_.]?v?\d[\w.+-]*)?"
"""What may follow a program's name, as in `clang-16`."""
SYSTEM = (
    *(f"/usr/{name}" for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")),
    *("/usr/include", "/usr/share", "/usr/local", "/bin", "/sbin", "/lib", "/lib64"),
    "/etc/alternatives",
)
"""What is shown to a compiler that may use any program or header of the system.

`/usr/src` is left out, since containers often have the checkout there.
"""


class DeclaredOutput(NamedTuple):
    role: Role
    path: str
    """As the command has it: from the build's directory, or absolute under the source root."""
    is_folder: bool = False
    """As in `-Fd pdb/`, where the compiler chooses the file's name."""
    optional: bool = False
    """The compiler writes it only if it has something to put there."""


class Folders(NamedTuple):
    """What an installed compiler needs beside its executable and the libraries linked to it."""

    headers: Sequence[str] = ()
    """The folders of headers that came with it, whose contents count toward its identity."""
    runtime: Sequence[str] = ()
    """Other folders that it must see. Only what a build reads there counts, for that build."""
    files: Sequence[str] = ()
    """The helpers that it starts and its configuration files, which count toward its identity."""


class LauncherChoice(NamedTuple):
    """What makes a launcher such as rustup start another compiler than its default one."""

    release: str
    """The release that is asked for, as the launcher names it. It is empty if that is not known."""
    directory: Path
    word_count: int = 0
    """How many of the command's first arguments are the launcher's own."""


class EmbeddedArguments(NamedTuple):
    """The arguments of a compile, as far as the shader that it made tells them."""

    words: list[str]
    unknown: str = ""
    """What the compiler does not embed, such as `its macros`."""


class WindowsLibrary(NamedTuple):
    """The form that a `SharedLibrary` takes on Windows."""

    file: str
    """In lower case."""
    driver: Path
    """A script that wraps the usual driver, and heeds three variables if they are not empty.

    It shuffles the heap by SHADERAUDIT_HEAP_SEED, compiles SHADERAUDIT_COMPILES times, and writes
    each absolute path that was looked up to the file SHADERAUDIT_READS, with NULs between them.
    """
    companions: tuple[str, ...]


class SharedLibrary(NamedTuple):
    """A compiler that also comes as a library, to which a script of ours gives a command line."""

    name: str
    driver: Path
    companions: tuple[str, ...]
    demo: tuple[str, str]
    """The Python package of the `demo` extra that holds a copy, and that file in it."""
    how_called: str
    """A sentence for bug reports."""
    windows: WindowsLibrary
    ignored_options: tuple[str, ...] = ()
    """The options that change the executable's outputs, and on which the driver does not act."""


class Releases(NamedTuple):
    """The makers' downloads for Linux."""

    url: str
    """With the fields `{version}` and `{file}`."""
    files: dict[str, tuple[str, str]]
    """The archive's name and its SHA-256, by version."""


class Family:
    """Compilers that read their arguments in the same way. The defaults suit most of them."""

    name: str
    """As the toolchain registry stores it."""

    # How to find and identify one.
    programs: tuple[str, ...] = ()
    """The names that are sought on PATH, each also with a release, as in `clang-16`.

    A worker has a toolchain of a family with none only once that is registered.
    """
    pattern: str = ""
    """Matches the name of any program of the family, if `programs` and RELEASE do not."""
    signature: re.Pattern[str] | None = None
    """Tells the family by a command's arguments, where the program's name does not."""
    mode: str = ""
    """An argument that makes a compiler of another family act as one of this."""
    version_flags: tuple[str, ...] = ("--version",)
    companions: tuple[str, ...] = ()
    """Patterns, from its own folder, for what it opens or starts that `ldd` does not show."""
    windows_companions: tuple[str, ...] = ()
    """The same on Windows, where a DLL whose whole name it holds is found without being listed."""
    library: SharedLibrary | None = None
    releases: Releases | None = None
    records_own_path = True
    """Whether its output may depend on where it is installed."""

    # How to read its commands.
    options = Options(uses(output="-o"), {})
    opaque = False
    """We do not know which of its words are paths, so they are passed on untouched."""
    roles: Mapping[str, Role] = {}
    """The output options that name something other than the object."""
    writes_nothing: tuple[str, ...] = ("--help", "--version")
    writes_default_output = True
    """Without an output option it writes the file that `default_output` names."""
    unnamed_suffixes: tuple[str, ...] = ()
    """Those of the files that it may write beside an output, under that output's stem."""
    source_suffixes: tuple[str, ...] = ()
    takes_modules = False
    """Its inputs are other compilers' outputs."""
    telling_options: tuple[str, ...] = ()
    """The options that, beside its definitions, tell a build from others of the same source."""
    variables: tuple[str, ...] = ()
    """The environment variables that it reads. One that ends in `*` stands for all so begun."""
    file_variables: tuple[str, ...] = ()
    """Those of `variables` that name one file, although their names end in PATH."""

    sources_name_variables = False
    """Its language can read the compiler's environment: see `variables_named`."""

    # How to diagnose its builds.
    hints: Mapping[str, str] = {}
    """Advice for a failed compile, by a pattern that its log contains."""
    debug_flags = ""
    """What a user adds to get debug info. It is empty if the program makes none."""
    dump_flags: tuple[str, ...] = ()
    """These make it print its intermediate code after each pass, to stderr."""
    dump_heading = rb"(?:[;#] )?\*\*\* IR Dump (?:After |(?=At Start))([^\n]{1,4000}?) \*\*\*"
    """Matches the line above each dump, with the name of a pass in its first group."""
    dumps_precede_passes = False
    """A heading names the pass that is about to run, not the one that has."""
    first_dumps: tuple[str, ...] = ()
    """How the names end of the dumps that show the front end's work, the whole module's last."""
    module_dump_flags: tuple[str, ...] = ()
    """With these too, each dump is a whole module, which `pass_runner` can read."""
    pass_runner: str = ""
    """The program in its own folder that runs one of its passes alone."""

    def read(self, args: Sequence[str]) -> list[Argument]:
        """Groups the words after a command's first into arguments."""
        return list(self.options.read(args))

    def quoting(self, args: Sequence[str]) -> Quoting:
        """Gives the rules by which it reads the response files of a command."""
        return Quoting.LENIENT

    def reads_variable(self, name: str) -> bool:
        return bool(self._variable_pattern.match(name))

    @cached_property
    def _variable_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.variables)) or "(?!)")

    def variables_named(self, path: str, source: bytes) -> Sequence[str]:
        """Gives the environment variables that a source of its language makes it read."""
        return ()

    def respell(self, argument: Argument) -> Argument:
        """Gives the one spelling in which an argument is passed on."""
        return argument

    def records_arguments(self, arguments: Sequence[Argument]) -> bool:
        """Says whether a command's outputs hold its own words."""
        return False

    def compiles(self, arguments: Sequence[Argument]) -> bool:
        """Tells a compile from a link, a dependency scan, a disassembly or `--version`."""
        idle = any(argument.option in self.writes_nothing for argument in arguments)
        return bool(values(arguments, Use.SOURCE)) and not idle

    def implied_inputs(self, argument: Argument) -> Sequence[str]:
        """Gives the files that an argument may make it read, without naming them."""
        return ()

    def imports(self, path: str, source: bytes) -> Sequence[str]:
        """Gives the files that a source of its language may bring in other than by `#include`."""
        return ()

    def embedded_arguments(self, shader: "EmbeddedCompile") -> EmbeddedArguments | None:
        """Gives the arguments, but for the source, that made one of its shaders."""
        return None

    def is_other_release(self, producer: str, version: str) -> bool:
        """Tells whether what a shader says of its compiler rules out the one of this version."""
        numbers = re.findall(r"\b[0-9a-f]{8}(?=[0-9a-f]*\b)|\d+(?:\.\d+){2,}", producer)
        return bool(numbers and version) and numbers[-1] not in version

    def details(self, args: Sequence[str]) -> list[str]:
        """Gives the words of a build's default name that come from `telling_options`."""
        arguments = self.read(args) if self.telling_options else ()
        last = {a.option: a.value or a.option.lstrip("-") for a in arguments}
        return [last[o] for o in self.telling_options if last.get(o, "main") != "main"]

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        """Gives the option to add if the command does not say where its code goes."""
        if values(arguments, Use.OUTPUT):
            return []
        sources = [*map(PurePosixPath, values(arguments, Use.SOURCE))]
        name = self.default_output(sources, {argument.option for argument in arguments})
        return [output_argument("-o", name, sources)]

    def default_output(self, sources: Sequence[PurePosixPath], options: set[str]) -> str:
        """Names the output as the compiler itself would, since a later step may read it."""
        return "a.out"

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        """Gives one output for each role, the object first. Of a repeated flag, the last counts."""
        declared = (argument for argument in arguments if argument.use is Use.OUTPUT)
        paths = {self.roles.get(a.option, Role.OBJECT): a.value for a in declared}
        named = (
            DeclaredOutput(role, paths[role], role is Role.PDB and paths[role].endswith("/"))
            for role in Role
            if role in paths
        )
        sides = dict.fromkeys(values(arguments, Use.SIDE_OUTPUT))
        return (*named, *(DeclaredOutput(Role.OTHER, path, optional=True) for path in sides))

    def measurements(self, arguments: Sequence[Argument]) -> Iterator[str]:
        """Gives patterns for the files in which a run measures itself, which always differ."""
        return iter(())

    def asks_for_debug_info(self, words: Sequence[str]) -> bool:
        """Says whether a command asks for debug info, for outputs that cannot be looked into."""
        return False

    def executable(self, path: Path, choice: LauncherChoice | None = None) -> Path:
        """Gives the compiler itself, where `path` may be a launcher that chooses among several."""
        return path

    def launcher_choice(
        self, args: Sequence[str], directory: Path, env: Mapping[str, str]
    ) -> LauncherChoice | None:
        """Says what would steer such a launcher for this command, if anything would."""
        return None

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        """Finds what it needs, given a function that runs it and returns what it printed."""
        return Folders()

    def listing_flags(self, depfile: str) -> tuple[str, ...]:
        """Gives the flags with which it lists the files that it reads, if it can."""
        return ()

    def listed_files(self, prerequisites: str) -> list[str]:
        """Reads what follows the target in that list, which is a rule for make."""
        words = re.findall(r"(?:\\[ #]|\S)+", prerequisites.replace("\\\n", " "))
        return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]

    def preprocessing_flags(self, output: str) -> tuple[str, ...]:
        """Gives the flags with which it only writes the preprocessed source, if it can."""
        return ()

    def single_pass_flags(self, name: str) -> list[tuple[str, ...]]:
        """Gives flags that may run just the pass that dumps call so, and write the IR as text."""
        return []

    def remedy(self, factor: Factor, words: Sequence[str], env: Mapping[str, str]) -> str | None:
        """Gives its own cure for a factor, which is never one that the build has tried."""
        return None

    def workarounds(self, words: Sequence[str], comparison: Comparison) -> Iterator[str]:
        """Says how to live with a fault of the compiler until it is fixed."""
        return iter(())


class Other(Family):
    """A program of no known family. It gets its own words, and all that it writes is compared."""

    name = "other"
    opaque = True
    version_flags = ()
    writes_nothing = ()

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        return []

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        """What follows `-o` is probably its output, but to `grep` or `ssh` it is not."""
        return tuple(output._replace(optional=True) for output in super().outputs(arguments))

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        return Folders(runtime=SYSTEM)


def output_argument(option: str, name: str, sources: Sequence[PurePosixPath]) -> Argument:
    """Makes an output option whose file is none of the sources."""
    if (path := PurePosixPath(name)) in sources:
        name = f"{path.stem}.out{path.suffix}"
    return Argument(option, name, (option, name), Use.OUTPUT)
