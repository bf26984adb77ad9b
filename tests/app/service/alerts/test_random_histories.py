"""Random histories of branches, shards, merges, waivers and deleted files, against a model.

The model sees whole commits in order. The service gets them as shards that end in any order.
"""

import random
import re
from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest

from app.service import branches, changes
from app.service.context import Service
from app.service.store.blobs import Blobs
from tests.support.reports import NOW, differing, failed, reproducible
from tests.support.slack import words
from workers.settings import Settings

NAMES = "abcdef"
NEWS = ("new", "already_there", "fixed", "removed")
WHY = {"reason": "Reported upstream", "link": "https://bugs.example.com/1"}


@dataclass(frozen=True)
class Source:
    version: int = 0
    faulty: bool = False


@dataclass
class Tree:
    files: dict
    waived: frozenset = frozenset()


@dataclass
class Fault:
    first: str
    clean: int = 0
    waived: bool = False
    mains: bool = False
    deleted: bool = False


@dataclass
class Model:
    faults: dict = field(default_factory=dict)
    trees: dict = field(default_factory=dict)

    def open(self, deleted_too=False):
        return {
            key: fault
            for key, fault in self.faults.items()
            if not (fault.waived or fault.mains) and (deleted_too or not fault.deleted)
        }

    def changes(self, branch, tree):
        earlier = self.trees.get(branch, self.trees["main"])
        found = dict.fromkeys(earlier.files.keys() - tree.files.keys(), "removed")
        for name, now in tree.files.items():
            before = earlier.files.get(name) or self.trees["main"].files.get(name)
            if now.faulty:
                found[name] = "already_there" if before and before.faulty else "new"
            elif before and before.faulty:
                found[name] = "fixed"
        return found

    def audit(self, branch, commit, tree):
        """Gives the builds that Slack should hear of as new, and those that have cleared."""
        told, was_open = set(self.open(deleted_too=True)), set(self.open())
        self.trees[branch] = tree
        for name in NAMES:
            key, source = (branch, name), tree.files.get(name)
            fault = self.faults.get(key)
            if source and source.faulty:
                on_main = self.faults.get(("main", name))
                mains = branch != "main" and bool(on_main) and not on_main.deleted
                first = fault.first if fault else commit
                self.faults[key] = Fault(first, waived=name in tree.waived, mains=mains)
                for (other, build), theirs in self.faults.items():
                    theirs.mains |= branch == "main" != other and build == name
            elif fault and source:
                fault.clean, fault.deleted = fault.clean + 1, False
                fault.waived |= name in tree.waived
                if fault.clean == 5:
                    del self.faults[key]
            elif fault:
                fault.deleted = True
        new = {name for _, name in self.open().keys() - told}
        return new, {name for _, name in was_open - self.faults.keys()}


def commits(chance, count):
    """Gives each commit's branch, id and tree."""
    trees = {"main": Tree(dict.fromkeys(NAMES, Source()))}
    for number in range(1, count + 1):
        branch = chance.choice(["main", "main", "main", "x", "y"])
        tree = trees.get(branch, trees["main"])
        files, waived, name = dict(tree.files), tree.waived, chance.choice(NAMES)
        faulty = [each for each, source in files.items() if source.faulty]
        match chance.choice(["break", "fix", "fix", "edit", "waive", "delete", "merge"]):
            case "break":
                files[name] = Source(number, faulty=True)
            case "fix" if faulty:
                files[chance.choice(faulty)] = Source(number)
            case "edit":
                files[name] = replace(files.get(name, Source()), version=number)
            case "waive":
                waived ^= {chance.choice([*faulty, *sorted(waived), name])}
            case "delete" if len(files) > 4:
                files.pop(chance.choice(faulty or [name]), None)
            case "merge" if branch == "main" and (topics := sorted({*trees} - {"main"})):
                files = trees.pop(chance.choice(topics)).files
        trees[branch] = Tree(files, waived)
        yield branch, f"c{number}", trees[branch]


def result(name, source):
    inputs = f"{name}{source.version}"
    return differing(name, inputs=inputs) if source.faulty else reproducible(name, 8, inputs=inputs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 9])
def test_problems_first_commits_changes_and_alerts_follow_the_model(studio, tmp_path, seed):
    chance, model = random.Random(seed), Model()
    service = Service(Settings(), studio.database, Blobs(tmp_path))
    studio.end_job([result(name, Source()) for name in NAMES], commit="c0", created_at=NOW)
    model.audit("main", "c0", Tree(dict.fromkeys(NAMES, Source())))

    for minute, (branch, commit, tree) in enumerate(commits(chance, 45), 1):
        names, count = sorted(tree.files), chance.choice([1, 1, 2, 3])
        policy = {"waivers": [{"builds": name, **WHY} for name in tree.waived]}
        jobs = [
            studio.submit(
                [result(name, tree.files[name]) for name in names[shard::count]],
                policy=policy,
                branch=branch,
                commit=commit,
                left_out=len(names) - len(names[shard::count]),
                created_at=NOW + timedelta(minutes=minute, seconds=shard),
            )
            for shard in range(count)
        ]
        texts = [words(m) for m in map(studio.end, chance.sample(jobs, count)) if m]
        changed = {
            build.name: group.change
            for job in jobs
            for group in changes.job_changes(service, 1, job, None).groups
            for build in group.builds
            if group.change in NEWS
        }

        where = f"at {commit} on {branch}"
        assert changed == model.changes(branch, tree), where

        before = {name for place, name in model.open() if place == branch}
        new, cleared = model.audit(branch, commit, tree)
        wanted = [(*key, fault.first, fault.clean) for key, fault in model.open().items()]
        assert studio.open_problems() == sorted(wanted), where
        told = re.findall(r"\*New\* in (\d) build.*\n.*\n(.*)", "\n".join(texts))
        assert sum(int(builds) for builds, _ in told) == len(new), where
        assert {name for _, line in told for name in re.findall("`(.)`", line)} <= new, where
        # Where a commit both clears one build and opens or waives another, the shards' order tells.
        if not cleared or (cleared == before and not new):
            assert sum("*Cleared*" in text for text in texts) == bool(cleared), where


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_the_changes_are_the_same_whoever_finds_the_unchanged_builds(studio, tmp_path, monkeypatch):
    """The database leaves most of them out. The history has shards, retries and late jobs."""
    service, chance = Service(Settings(), studio.database, Blobs(tmp_path / "b")), random.Random(1)

    def rebuilt(name):
        return reproducible(f"{name} again").model_copy(update={"name": name})

    jobs = []
    for _ in range(24):
        names = chance.sample("abcdefgh", chance.randint(3, 8))
        kinds = chance.choices([reproducible, rebuilt, differing, failed], [12, 2, 1, 1], k=8)
        studio.end_job(
            [kind(name) for kind, name in zip(kinds, names, strict=False)],
            branch=chance.choice(["main", "main", "topic"]),
            commit=chance.choice(["c001", "c002", "c003", None]),
            left_out=chance.choice([0, 8 - len(names)]),
        )
        jobs.append(studio.job_id)

    def all_changes():
        return [changes.job_changes(service, 1, j, s) for j in jobs for s in (None, jobs[0])]

    quick = all_changes()
    monkeypatch.setattr(branches, "_NAMES_LOOKED_UP", 0)
    assert all_changes() == quick
    monkeypatch.setattr(changes, "_unsettled", lambda *_: None)
    assert all_changes() == quick
    assert {"unchanged", "outputs", "left_out"} <= {g.change for c in quick for g in c.groups}
