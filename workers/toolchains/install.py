"""Downloads a compiler's release, checks it against its sum, and registers it."""

import hashlib
import os
import re
import shutil
import tarfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from workers.compilers.family import Family
from workers.errors import ToolchainError
from workers.toolchains import registry
from workers.toolchains.toolchain import Toolchain

MAX_DOWNLOAD = 2**30
MAX_UNPACKED = 4 * 2**30
_AS_STORED = {"Accept-Encoding": "identity"}

# Only these are unpacked, always as plain files, so no name or link in an archive can lead
# elsewhere. Some releases put them all under one more folder.
_WANTED = re.compile(
    r"(?:\./)?(?:[^/]+/)?(bin/\w[\w.-]*|lib/lib[\w+-]+\.so[.\d]*|LICEN[CS]E[\w.-]*)", re.ASCII
)


def install(
    family: Family,
    version: str,
    *,
    name: str | None = None,
    url: str | None = None,
    sha256: str | None = None,
) -> Toolchain:
    """Downloads a release and registers it.

    Nothing is kept, and nothing run, unless the download has the expected sum.
    """
    if os.name == "nt":
        raise ToolchainError(
            "only releases for Linux are known: unpack one, and `toolchain add` it"
        )
    version = version.removeprefix("v")
    name = name or f"{family.name}-{version}"
    registry.check_name(name)
    url, sha256 = _source(family, version, url, sha256)
    registry.installed_folder().mkdir(parents=True, exist_ok=True)
    target = registry.installed_folder() / f"{family.name}-{sha256[:16]}"
    if not target.is_dir():
        with TemporaryDirectory(dir=registry.installed_folder()) as scratch:
            archive, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
            _download(url, sha256, archive)
            _unpack(archive, unpacked)
            if not (unpacked / "bin" / family.programs[0]).is_file():
                raise ToolchainError(
                    f"the archive has no bin/{family.programs[0]}: is it a release for Linux?"
                )
            unpacked.rename(target)
        try:
            registry.from_path(name, target).identity()
        except ToolchainError:
            shutil.rmtree(target)
            raise
    return registry.add(name, target)


def _source(family: Family, version: str, url: str | None, sha256: str | None) -> tuple[str, str]:
    address, releases = family.releases or ("", {})
    if version in releases:
        file, known = releases[version]
        url, sha256 = url or address.format(version=version, file=file), sha256 or known
    if not url or not sha256:
        raise ToolchainError(
            f"{family.name} {version} is not a release that we know ({', '.join(releases)}): "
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
    folder.mkdir()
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
    # Older archives lack the run bit, and a sandbox runs as another user.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
