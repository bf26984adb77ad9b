"""A result counts only if the files that its runs read are what the index says."""

import os

import pytest

from tests.support.audits import audit_one, script
from tests.support.scripted import Play, scripted_context
from tests.support.servers import tar_of
from workers.scratch import MachineError, ScratchFolder
from workers.sources.cache import SourceCache
from workers.sources.index import DamagedSourcesError


def rewrite_quietly(file):
    before = file.stat()
    file.write_text("INPUT")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "truncated": lambda file: os.truncate(file, 0),
    "removed": lambda file: file.unlink(),
    "same size and date": rewrite_quietly,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_runs_on_a_damaged_copy_give_no_result(tmp_path, damage, monkeypatch):
    monkeypatch.setattr("workers.audit.runner.wait_until", lambda moment: None)
    context = scripted_context(tmp_path, {"in.txt": "input", "unread": ""}, Play({"out": ""}))
    assert context.tree_index.files.keys() == {"in.txt", "unread"}
    DAMAGE[damage](context.sources / "unread")
    assert audit_one(context, script("cat in.txt")).verdict == "reproducible"
    DAMAGE[damage](context.sources / "in.txt")
    with pytest.raises(DamagedSourcesError, match=r"in\.txt"):
        audit_one(context, script("cat in.txt"))


def test_a_worker_fetches_a_damaged_tree_again():
    def download(name, target):
        target.write_bytes(tar_of({"a.c": b"int a;"}))

    with ScratchFolder() as scratch:
        cache = SourceCache(scratch)
        with pytest.raises(MachineError), cache.use("tree", download) as tree:
            os.truncate(tree.folder / "a.c", 0)
            tree.index.verify(tree.folder, ["open:a.c"])
        with cache.use("tree", download) as tree:
            assert (tree.folder / "a.c").read_bytes() == b"int a;"
