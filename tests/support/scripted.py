"""An executor that starts no process, so that verdicts can be tested run by run."""

import hashlib
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tests.support.audits import make_context
from workers.executors.executor import Ending, Executor, WrittenFile
from workers.model.request import Build, RecordedRun


@dataclass
class Play:
    """What one run does."""

    writes: dict = field(default_factory=dict)
    reads: tuple = ("open:in.txt",)
    absent: tuple = ()
    code: int = 0


class ScriptedExecutor(Executor):
    """Gives its plays in turn, and then the last one again and again."""

    name = "scripted"

    def __init__(self, *plays):
        self.plays, self.conditions = plays, []

    @contextmanager
    def open(self, first, sources, limits, stop):
        yield self

    def run(self, request, seconds, spool):
        play = self.plays[min(len(self.conditions), len(self.plays) - 1)]
        self.conditions.append(request.conditions)
        declared, files = request.recipe.step_files[0].outputs, []
        for path, text in play.writes.items():
            spool.begin()
            spool.write(text.encode())
            place = declared.index(path) if path in declared else None
            files.append(WrittenFile(0, place, path, spool.finish()))
        seen = {"reads": [*play.reads], "absent": [*play.absent]}
        return Ending(code=play.code, **seen if request.watch else {}), files

    def check(self):
        pass

    def root(self, conditions, key, asked):
        return asked

    def check_root(self, asked, toolchains):
        pass

    def obstacle(self, variation):
        return None

    def seeds_repeat(self):
        return False

    def surroundings(self):
        return None

    def heap_context(self, toolchains):
        return ""


def scripted_context(folder, files, *plays):
    return replace(make_context(folder, files), executor=ScriptedExecutor(*plays))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def recorded_build(reads, writes, root="/src", words=("sh", "make it"), **run):
    """A build whose recorded run read and left these texts."""
    reads, writes = ({path: sha256(text) for path, text in f.items()} for f in (reads, writes))
    recorded = RecordedRun(**{"reads": reads, "writes": writes, "final": (*writes,), **run})
    return Build(name="action", steps=(words,), recorded=recorded, written_at=root)
