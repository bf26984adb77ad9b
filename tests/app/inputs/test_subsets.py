from collections import Counter

import pytest

from app.inputs.job import Overrides
from app.inputs.spec.document import SpecError
from app.inputs.subsets import Subset

LINES = [
    "dxc -T cs_6_0 fx/big.hlsl -DA={0,1} -DB={0,1} -DC={0,1} -DD={0,1}",
    "dxc -T cs_6_0 fx/small.hlsl -DA={0,1}",
    "dxc -T cs_6_0 ui/text.hlsl",
]
SOURCES = dict.fromkeys(["fx/big.hlsl", "fx/small.hlsl", "ui/text.hlsl"], "")


@pytest.fixture
def choose(load):
    def choose(lines=LINES, **subset):
        files = {"commands.txt": "\n".join(lines)} | SOURCES
        return load(files, Overrides(subset=Subset(**subset)), multiply=True)

    return choose


def names(job):
    return [build.name for build in job.builds]


def test_braces_in_a_command_list_multiply_only_when_asked(load, choose):
    job = load({"commands.txt": "\n".join(LINES)})
    assert len(job.builds) == 3
    assert "--multiply" in job.notes[0]
    assert (len(choose().builds), choose().options.left_out) == (19, 0)


@pytest.mark.parametrize(
    ("only", "count"),
    [(["ui"], 1), (["small.hlsl"], 2), ([".\\fx\\*"], 18), (["*A=1 B=0*", "ui/text.hlsl"], 5)],
)
def test_only_takes_names_files_and_folders(choose, only, count):
    job = choose(only=only)
    assert (len(job.builds), job.options.left_out) == (count, 19 - count)


def test_only_the_files_of_the_chosen_builds_are_sent(choose):
    outside = "dxc -T cs_6_0 /elsewhere/x.hlsl"
    assert choose([*LINES, outside], only=["ui"]).selection.files == ["ui/text.hlsl"]


def test_a_sample_is_spread_over_sources_and_depends_on_its_seed_alone(choose):
    sample = names(choose(sample=6))
    assert sorted(Counter(name.split()[0] for name in sample).values()) == [1, 2, 3]
    assert sorted(names(choose(LINES[::-1], sample=6))) == sorted(sample)
    assert names(choose(sample=6, seed=1)) != sample
    assert len(choose(sample=100).builds) == 19


def test_shards_are_even_and_hold_each_build_once(choose):
    shards = [names(choose(LINES[::turn], shard=(i, 3))) for i, turn in ((1, 1), (2, -1), (3, 1))]
    assert sorted(map(len, shards)) == [6, 6, 7]
    assert sorted(name for shard in shards for name in shard) == sorted(names(choose()))


@pytest.mark.parametrize(
    ("subset", "message"),
    [({"only": ["ui", "sky*"]}, r'"sky\*" matches no'), ({"shard": (20, 20)}, "only 19 builds")],
)
def test_a_choice_of_nothing_is_refused(choose, subset, message):
    with pytest.raises(SpecError, match=message):
        choose(**subset)


def test_a_chosen_build_whose_directory_is_outside_the_root_is_refused(choose):
    lines = [LINES[1], "cd /elsewhere && dxc -T cs_6_0 ui/text.hlsl"]
    with pytest.raises(SpecError, match="/elsewhere is outside the source root"):
        choose(lines, only=["text.hlsl"])
    assert choose(lines, only=["fx"]).selection.files == ["fx/big.hlsl", "fx/small.hlsl"]
