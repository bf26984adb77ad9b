"""The Rust compiler, which is usually started through rustup."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from workers.compilers.arguments import Argument, CommandError, Options, Quoting, uses
from workers.compilers.family import RELEASE, SYSTEM, Family, Folders, LauncherChoice

_ENV_MACRO = re.compile(rb'env!\s*[(\[{]\s*r?#*"([^"=\0\n]{1,200})"')
_MODULE = re.compile(rb"\bmod\s+(?:r#)?(\w{1,200})\s*;")
_NAMED_FILE = re.compile(rb'(?:include\w{0,6}!\s*\(|#\[path\s*=)\s*"([^"\0\n]{1,1024})"')
_TOOLCHAIN_FILES = ("rust-toolchain", "rust-toolchain.toml")


class Rustc(Family):
    name = "rustc"
    pattern = rf"rustc{RELEASE}"
    options = Options(
        uses(
            output="-o",
            setting="-C -Z -L -l -A -W -D -F --cfg --check-cfg --crate-name --crate-type --edition "
            "--emit --extern --target --out-dir --cap-lints --sysroot --remap-path-prefix",
        ),
        uses(prefix="--remap-path-prefix="),
    )
    writes_nothing = (*Family.writes_nothing, "-V", "-vV", "--print")
    source_suffixes = (".rs",)
    variables = ("RUSTC_BOOTSTRAP", "RUSTUP_TOOLCHAIN")
    sources_name_variables = True
    debug_flags = "-g"

    def quoting(self, args: Sequence[str]) -> Quoting:
        return Quoting.LINES

    def imports(self, path: str, source: bytes) -> Sequence[str]:
        """`mod b;` in `a.rs` means `b.rs` or `b/mod.rs`, beside it or else in the folder `a`."""
        if not path.endswith(".rs"):
            return ()
        modules = (
            f"{folder}{name.decode()}{end}"
            for name in _MODULE.findall(source)
            for folder in ("", f"{Path(path).stem}/")
            for end in (".rs", "/mod.rs")
        )
        return [*modules, *(name.decode(errors="replace") for name in _NAMED_FILE.findall(source))]

    def variables_named(self, path: str, source: bytes) -> Sequence[str]:
        """Finds the names in `env!("NAME")` and `option_env!("NAME")`."""
        names = _ENV_MACRO.findall(source) if path.endswith(".rs") else ()
        return [name.decode(errors="replace") for name in names]

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        """It names its outputs after the crate, and all that it writes is compared."""
        return []

    def launcher_choice(
        self, args: Sequence[str], directory: Path, env: Mapping[str, str]
    ) -> LauncherChoice:
        """Looks where rustup does: at `+NAME`, at its variable, and for a toolchain file."""
        if args and args[0].startswith("+"):
            return LauncherChoice(args[0][1:], directory, 1)
        release = env.get("RUSTUP_TOOLCHAIN") or os.environ.get("RUSTUP_TOOLCHAIN")
        return LauncherChoice(release or _pinned_channel(directory), directory)

    def executable(self, path: Path, choice: LauncherChoice | None = None) -> Path:
        """rustup's proxy looks in the user's home for a toolchain, which a sandbox lacks."""
        rustup = path.with_name("rustup")
        if not (rustup.exists() and path.exists() and rustup.samefile(path)):
            return path
        import subprocess  # `diff` loads the families, and must start quickly.

        env = {**os.environ, "RUSTUP_AUTO_INSTALL": "0"}
        # Where only a file asks, rustup decides, since `rustup override` outranks the file.
        if choice and choice.release != _pinned_channel(choice.directory):
            env["RUSTUP_TOOLCHAIN"] = choice.release
        directory = choice.directory if choice and choice.directory.is_dir() else "/"
        said = subprocess.run(
            [rustup, "which", "rustc"], cwd=directory, env=env, capture_output=True, text=True
        )
        if said.returncode and choice:
            raise CommandError(f"rustup has no rustc for {directory}: {said.stderr.strip()[:300]}")
        return path if said.returncode else Path(said.stdout.strip())

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        """It links with the system's `cc`. Its standard library is watched like any other file."""
        root = ask(["--print", "sysroot"]).strip()
        return Folders(runtime=(*SYSTEM, f"{root}/lib/rustlib"))


def _pinned_channel(directory: Path) -> str:
    """Reads the nearest toolchain file, which holds TOML or only the channel's name."""
    files = (f / name for f in (directory, *directory.parents) for name in _TOOLCHAIN_FILES)
    if file := next(filter(os.path.isfile, files), None):
        import tomllib

        text = file.read_text("utf-8-sig", "replace")
        with suppress(ValueError, AttributeError):
            return str(tomllib.loads(text).get("toolchain", {}).get("channel", ""))
        return text.strip()[:100]
    return ""
