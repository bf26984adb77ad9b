import gzip
import io
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.servers import tar_of
from workers.sources import archive
from workers.sources.archive import ArchiveError, ArchiveTooLargeError, unpack

FILES = {"shaders/café noir.hlsl": "a\r\n", "./include/b.hlsli": "b" * 1500}


def verify(path):
    return archive.read(path, None).index.digest


def zip_of(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as out:
        for name, content in files.items():
            out.writestr(name, content)
    return packed.getvalue()


def header(name, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "archive").write_bytes(data)
        return tmp_path / "archive"

    return save


def test_the_same_files_give_one_tree_however_they_were_packed(saved, tmp_path):
    windows = {name.replace("/", "\\"): text for name, text in reversed(FILES.items())}
    forms = [tar_of(FILES), gzip.decompress(tar_of(FILES)), zip_of(FILES), zip_of(windows)]
    trees = {unpack(saved(data), tmp_path / str(n)) for n, data in enumerate(forms)}
    assert trees == {verify(saved(forms[0]))}
    for n in range(len(forms)):
        shader = tmp_path / str(n) / "shaders" / "café noir.hlsl"
        assert shader.read_bytes() == b"a\r\n"
        assert shader.stat().st_mtime == archive.FILE_TIME


def test_another_name_or_content_gives_another_tree(saved):
    trees = {verify(saved(tar_of(files))) for files in ({"a": "x"}, {"b": "x"}, {"a": "y"})}
    assert len(trees) == 3


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "C:\\out", "{}/out"])
def test_a_name_that_escapes_is_refused(saved, tmp_path, pack, name):
    with pytest.raises(ArchiveError, match="escapes its folder"):
        unpack(saved(pack({name.format(tmp_path): "x"})), tmp_path / "tree")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_hard_links_and_special_files_are_refused_with_the_remedy(saved, kind):
    with pytest.raises(ArchiveError, match="--dereference"):
        verify(saved(header("x", type=kind, linkname="y") + bytes(1024)))


def links(**targets):
    entries = (
        header(n.replace("_", "/"), type=tarfile.SYMTYPE, linkname=t) for n, t in targets.items()
    )
    return b"".join(entries) + bytes(1024)


@pytest.mark.parametrize(
    "targets",
    [{"x": "/etc"}, {"x": ".."}, {"a_x": "../../y"}, {"x": "x"}, {"a_up": "..", "x": "a/up/.."}],
    ids=str,
)
def test_a_link_that_could_lead_out_is_refused_before_it_is_made(saved, tmp_path, targets):
    with pytest.raises(ArchiveError, match="must lead straight"):
        unpack(saved(links(**targets)), tmp_path / "tree")
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))


def test_a_link_inside_the_archive_stays_a_link_and_holds_no_entries(saved, tmp_path):
    unpack(saved(links(include_lib="../src")), tmp_path / "tree")
    assert str((tmp_path / "tree/include/lib").readlink()) == "../src"
    with pytest.raises(ArchiveError, match="both a file and a folder"):
        verify(saved(links(a="b", a_c="d")))


@pytest.mark.parametrize("names", [("a", "./a"), ("a", "a/b"), ("a/b", "a")])
def test_names_that_collide_are_refused(saved, names):
    with pytest.raises(ArchiveError, match=r"twice|both a file and a folder"):
        verify(saved(tar_of(dict.fromkeys(names, "x"))))


def test_a_size_past_the_limit_is_refused_before_it_is_read(saved):
    with pytest.raises(ArchiveTooLargeError, match="4 GiB"):
        verify(saved(header("huge", size=archive.MAX_BYTES + 1) + bytes(1024)))


def test_too_many_files_are_refused(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_FILES", 3)
    for pack in (tar_of, zip_of):
        with pytest.raises(ArchiveTooLargeError, match="more than 3 files"):
            verify(saved(pack(dict.fromkeys("abcd", ""))))


def test_a_huge_extended_header_is_not_read(saved):
    with pytest.raises(ArchiveError, match="header is too large"):
        verify(saved(header("pax", type=tarfile.XHDTYPE, size=1 << 33)))


def test_a_tar_that_is_cut_between_two_files_is_not_taken_for_whole(saved):
    with pytest.raises(ArchiveError, match="stops short"):
        verify(saved(gzip.decompress(tar_of(FILES))[:2048]))


@given(st.sampled_from([tar_of, zip_of]), st.integers(0, 10_000), st.integers(0, 8))
def test_damage_gives_an_archive_error_or_the_same_files(tmp_path_factory, pack, place, bit):
    path = tmp_path_factory.mktemp("damage") / "archive"
    data = bytearray(pack(FILES))
    path.write_bytes(data)
    whole = verify(path)
    place %= len(data)
    data[place] ^= 1 << bit & 255
    path.write_bytes(data[:place] if bit == 8 else data)
    try:
        tree = verify(path)
    except ArchiveError:
        tree = whole
    assert tree == whole


def test_a_zip_whose_file_starts_past_its_end_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "sources", "w") as out:
        out.writestr("a.hlsl", "a")
        out.filelist[0].header_offset = 2**62
    with pytest.raises(ArchiveError, match="outside the archive"):
        verify(tmp_path / "sources")
