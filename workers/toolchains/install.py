"""Downloads one of Microsoft's releases of DXC, checks it against its sum, and registers it."""

import hashlib
import re
import shutil
import tarfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from workers.toolchains import registry
from workers.toolchains.errors import ToolchainError
from workers.toolchains.toolchain import Toolchain

RELEASES_URL = "https://github.com/microsoft/DirectXShaderCompiler/releases/download"
RELEASES = {
    "1.8.2502": (
        "linux_dxc_2025_02_20.x86_64.tar.gz",
        "e0580d90dbf6053a783ddd8d5153285f0606e5deaad17a7a6452f03acdf88c71",
    ),
    "1.9.2602": (
        "linux_dxc_2026_02_20.x86_64.tar.gz",
        "a1d3e3b5e1c5685b3eb27d5e8890e41d87df45def05112a2d6f1a63a931f7d60",
    ),
    "1.9.2607": (
        "linux_dxc_2026_07_29.x86_x64.tar.gz",
        "55665c87824051ed4774ff3280a79ccbbb7d39243b9736ca5e98222134112d54",
    ),
    "1.9.2609": (
        "linux_dxc_2026_09_28.x86_x64.tar.gz",
        "96faadc7f5c282d2ffda49804beb4c3ee38127bc252b723234e3c5cdf7aa39a1",
    ),
    "1.10.2605.37": (
        "linux_dxc_2026_08_11.x86_64.tar.gz",
        "dea02d61c0548a6163a5fb45daa9263faeb5334e35d25a30b0293a32d089ceae",
    ),
}
MAX_DOWNLOAD = 2**30
MAX_UNPACKED = 4 * 2**30
_AS_STORED = {"Accept-Encoding": "identity"}

# Only these are unpacked, always as plain files, so no name or link in an archive can lead
# elsewhere. Some releases put them all under one more folder.
_WANTED = re.compile(
    r"(?:\./)?(?:[^/]+/)?(bin/dxc[\w.-]*|lib/lib[\w+-]+\.so[.\d]*|LICEN[CS]E[\w.-]*)", re.ASCII
)


def install_dxc(
    version: str, *, name: str | None = None, url: str | None = None, sha256: str | None = None
) -> Toolchain:
    """Nothing is kept, and nothing run, unless the download has the expected sum."""
    version = version.removeprefix("v")
    name = name or f"dxc-{version}"
    registry.check_name(name)
    url, sha256 = _source(version, url, sha256)
    registry.installed_folder().mkdir(parents=True, exist_ok=True)
    target = registry.installed_folder() / f"dxc-{sha256[:16]}"
    if not target.is_dir():
        with TemporaryDirectory(dir=registry.installed_folder()) as scratch:
            archive, unpacked = Path(scratch, "archive"), Path(scratch, "dxc")
            _download(url, sha256, archive)
            _unpack(archive, unpacked)
            unpacked.rename(target)
        try:
            registry.from_path(name, target).identity()
        except ToolchainError:
            shutil.rmtree(target)
            raise
    return registry.add(name, target)


def _source(version: str, url: str | None, sha256: str | None) -> tuple[str, str]:
    if version in RELEASES:
        file, known = RELEASES[version]
        url, sha256 = url or f"{RELEASES_URL}/v{version}/{file}", sha256 or known
    if not url or not sha256:
        raise ToolchainError(
            f"DXC {version} is not a release that we know ({', '.join(RELEASES)}): "
            "give its Linux archive with --url and --sha256"
        )
    if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise ToolchainError("--sha256 takes 64 hexadecimal digits")
    return url, sha256.lower()


def _download(url: str, sha256: str, archive: Path) -> None:
    digest = hashlib.sha256()
    try:
        with (
            httpx.stream(
                "GET", url, headers=_AS_STORED, follow_redirects=True, timeout=60
            ) as response,
            archive.open("wb") as file,
        ):
            if not response.is_success:
                raise ToolchainError(f"cannot download {url}: HTTP {response.status_code}")
            # The sum is of the file as it is stored, even if a server calls its gzip an encoding.
            for chunk in response.iter_raw():
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > MAX_DOWNLOAD:
                    raise ToolchainError(f"{url} is larger than {MAX_DOWNLOAD:,} bytes")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ToolchainError(f"cannot download {url}: {error}") from None
    if digest.hexdigest() != sha256:
        raise ToolchainError(
            f"{url} has the SHA-256 {digest.hexdigest()}, not {sha256}: nothing was installed"
        )


def _unpack(archive: Path, folder: Path) -> None:
    room = MAX_UNPACKED
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                wanted = _WANTED.fullmatch(member.name)
                # For a link, this is its target within the archive.
                if not wanted or (source := tar.extractfile(member)) is None:
                    continue
                target = folder / wanted[1]
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    while chunk := source.read(2**20):
                        if (room := room - file.write(chunk)) < 0:
                            raise ToolchainError(f"the archive holds over {MAX_UNPACKED:,} bytes")
    except (tarfile.TarError, zlib.error, EOFError, KeyError, RecursionError) as error:
        raise ToolchainError(f"cannot unpack the download as a tar archive: {error}") from None
    if not (folder / "bin" / "dxc").is_file():
        raise ToolchainError("the archive has no bin/dxc: is it a release for Linux?")
    # Older archives lack the run bit, and a sandbox runs as another user.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
