"""A worker makes a listed tree from those that it has, and fetches only the rest."""

import gzip
import hashlib

import pytest

from tests.support.servers import tar_of
from workers.scratch import ScratchFolder
from workers.sources.archive import FILE_TIME, ArchiveError
from workers.sources.cache import SourceCache
from workers.sources.index import SourceIndex
from workers.sources.listing import Listing

PACKS = {"first": {"a": b"one", "inc/b": b"two"}, "second": {"c": b"three"}}
HOLDERS = {hashlib.sha256(c).hexdigest(): p for p, files in PACKS.items() for c in files.values()}


def listing(files, folders=()):
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    return Listing(digests, [*folders], {digest: HOLDERS[digest] for digest in digests.values()})


def test_a_second_tree_fetches_only_the_pack_of_what_changed():
    second = listing({"a": b"three", "moved/b": b"two", "twin": b"two"}, ["empty"])
    stored = {name: tar_of(files) for name, files in PACKS.items()}
    stored |= {"old": listing(PACKS["first"]).encode(), "new": second.encode()}
    fetched = []

    def download(name, target):
        fetched.append(name)
        target.write_bytes(stored[name])

    with ScratchFolder() as scratch:
        cache = SourceCache(scratch)
        with (
            cache.use("old", download, listed=True),
            cache.use("new", download, listed=True) as tree,
        ):
            on_disk = SourceIndex.of_folder(tree.folder)
            assert (on_disk.files, on_disk.folders) == (second.files, {"moved", "empty"})
            assert not (tree.folder / "twin").samefile(tree.folder / "moved/b")
            seen = {(p.stat().st_mode & 0o777, p.stat().st_mtime) for p in tree.folder.rglob("*")}
            assert seen == {(0o644, FILE_TIME), (0o755, FILE_TIME)}
    assert fetched == ["old", "first", "new", "second"]


@pytest.mark.parametrize(
    "data",
    [
        b"not gzip",
        gzip.compress(b"[]"),
        gzip.compress(b'{"files": [[1, "d", null]], "folders": [], "packs": []}'),
        Listing({"../up": "d"}, []).encode(),
        Listing({}, ["../up"]).encode(),
    ],
    ids=range(5),
)
def test_what_is_no_safe_listing_is_refused(data):
    with pytest.raises(ArchiveError):
        Listing.decode(data)
