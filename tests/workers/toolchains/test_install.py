import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.tools import shaderaudit
from workers.compilers.families import FAMILIES
from workers.errors import ToolchainError
from workers.toolchains import install, registry

DXC = FAMILIES["dxc"]
RELEASE = {
    "bin/dxc": b"#!/bin/sh\necho 'libdxcompiler.so: 1.9(dev;1-abc)'\n",
    "lib/libdxcompiler.so.3.7": b"compiler",
    "lib/libdxcompiler.so": "libdxcompiler.so.3.7",
    "lib/libdxil.so": b"validator",
}


def archive(members):
    """Bytes make a file, without the run bit, and a string makes a link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def serve(monkeypatch):
    """Offers a file as GitHub does, behind a redirect, and gives its address and sum."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response({"/stored": 200, "/absent": 404}.get(self.path, 302))
            self.send_header("Location", "/stored")
            self.end_headers()
            self.wfile.write(server.data if self.path == "/stored" else b"")

    def serve(data):
        server.data, server.asked = data, serve.asked
        return {"url": f"{serve.url}/x.tar.gz", "sha256": hashlib.sha256(data).hexdigest()}

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        serve.url, serve.asked = f"http://127.0.0.1:{server.server_port}", []
        url = serve.url + "/v{version}/{file}"
        monkeypatch.setattr(DXC, "releases", DXC.releases._replace(url=url))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield serve
        server.shutdown()


def installed():
    return sorted(path.name for path in registry.installed_folder().rglob("*") if path.is_file())


@pytest.mark.parametrize("top", ["", "./", "linux_dxc_2026/"])
def test_a_known_release_is_installed_in_either_layout(serve, monkeypatch, top):
    offer = serve(archive({top + name: content for name, content in RELEASE.items()}))
    monkeypatch.setitem(DXC.releases.files, "1.9.1", ("linux.tar.gz", offer["sha256"]))
    install.install(DXC, "v1.9.1")
    toolchain = registry.load_toolchains()["dxc-1.9.1"]
    assert serve.asked[0] == "/v1.9.1/linux.tar.gz"
    assert toolchain.identity().version == "libdxcompiler.so: 1.9(dev;1-abc)"
    assert {"libdxcompiler.so", "libdxil.so"} <= {path.name for path in toolchain.mounts()}


def test_the_files_stay_until_their_last_name_is_removed(serve):
    offer = serve(archive(RELEASE))
    done = shaderaudit(
        "toolchain", "install", "dxc", "2.0", *(f"--{k}={v}" for k, v in offer.items())
    )
    assert (done.returncode, done.stdout.split()[0]) == (0, "dxc-2.0")
    install.install(DXC, "2.0", name="dxc", **offer)
    assert serve.asked.count("/stored") == 1
    registry.remove("dxc-2.0")
    assert "dxc" in installed()
    registry.remove("dxc")
    assert installed() == []


def test_nothing_in_an_archive_is_written_outside_its_folder(serve, tmp_path):
    strays = {f"{tmp_path}/stray": b"x", "../../../stray": b"x", "lib/../../../../stray": b"x"}
    install.install(DXC, "2", **serve(archive({"bin": str(tmp_path), **strays, **RELEASE})))
    assert not [*tmp_path.rglob("stray"), *tmp_path.glob("dxc")]
    assert len(installed()) == len(RELEASE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "cannot unpack"),
        (archive(RELEASE)[:-60], "cannot unpack"),
        (archive({"bin/dxc": "/bin/sh"}), "cannot unpack"),
        (archive({"bin/dxc": "dxc"}), "cannot unpack"),
        (archive({"bin/x64/dxc.exe": b"MZ"}), "no bin/dxc"),
        (archive({"bin/dxc": b"#!/bin/sh\nexit 1"}), "does not run"),
        (archive({"bin/dxc": bytes(2001)}), "holds over 2,000 bytes"),
        (bytes(1001), "larger than 1,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_leaves_nothing(serve, monkeypatch, data, message):
    monkeypatch.setattr(install, "MAX_DOWNLOAD", 1000)
    monkeypatch.setattr(install, "MAX_UNPACKED", 2000)
    with pytest.raises(ToolchainError, match=message):
        install.install(DXC, "2", **serve(data))
    assert installed() == []
    assert "dxc-2" not in registry.load_toolchains()


def test_a_release_must_exist_and_match_its_sum(serve):
    offer = serve(archive(RELEASE))
    with pytest.raises(ToolchainError, match=f"SHA-256 {offer['sha256']}, not 55665c"):
        install.install(DXC, "1.9.2607")
    with pytest.raises(ToolchainError, match="HTTP 404"):
        install.install(DXC, "1.9.2607", url=f"{serve.url}/absent")
    with pytest.raises(ToolchainError, match=r"1\.9\.2607.*--url and --sha256"):
        install.install(DXC, "2", url=offer["url"])
    assert installed() == []
