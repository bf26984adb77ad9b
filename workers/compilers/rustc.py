"""The Rust compiler. It is audited once it is registered."""

import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from workers.compilers.arguments import Argument, Options, uses
from workers.compilers.family import RELEASE, SYSTEM, Family, Folders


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
    variables = ("RUSTC_BOOTSTRAP",)

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        """It names its outputs after the crate, and all that it writes is compared."""
        return []

    def executable(self, path: Path) -> Path:
        """rustup's proxy looks in the user's home for a toolchain, which a sandbox lacks."""
        rustup = path.with_name("rustup")
        with suppress(OSError, subprocess.SubprocessError):
            if rustup.samefile(path):
                found = subprocess.check_output([rustup, "which", "rustc"], cwd="/", timeout=60)
                return Path(found.decode().strip())
        return path

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        """It links with the system's `cc`."""
        root = ask(["--print", "sysroot"]).strip()
        return Folders([f"{root}/lib/rustlib"], SYSTEM)
