import os
import select
import subprocess
import sys

from workers.trace.watcher import CREATE, EXECUTE, LINK, LIST, OPEN, STAT, PathWatcher, Watcher


def output_of(watcher, script, folder):
    reader, writer = os.pipe()
    if not (child := watcher.fork()):
        os.dup2(writer, 1)
        os.chdir(folder)
        os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", f"import os; {script}"])
    os.close(writer)
    while not os.waitpid(child, os.WNOHANG)[0]:
        if select.select([watcher.listener], [], [], 0.01)[0]:
            watcher.serve()
    watcher.end_step()
    with os.fdopen(reader) as pipe:
        return pipe.read().split()


def test_every_path_is_seen_whether_or_not_it_is_there(tmp_path):
    watcher, long = PathWatcher(), "/".join(["d" * 200] * 15)
    script = f"""os.path.exists('absent'); open('new', 'x'); open('new'); os.listdir()
os.symlink('new', 'link'); os.path.exists('{long}')"""
    output_of(watcher, script, tmp_path)
    named = [(STAT, "absent"), (CREATE, "new"), (OPEN, "new"), (LIST, ""), (LINK, "link")]
    expected = {(kind, bytes(tmp_path / name)) for kind, name in [*named, (STAT, long)]}
    assert watcher.accesses >= {*expected, (EXECUTE, os.fsencode(sys.executable))}
    assert watcher.obstacle == ""


def test_a_listing_is_turned_round_for_any_thread(tmp_path):
    for name in "abcde":
        (tmp_path / name).touch()
    script = "import threading as t; t.Thread(target=lambda: print(*os.listdir())).start()"
    watcher = Watcher(reverse_listings=True)
    assert output_of(watcher, script, tmp_path) == [p.name for p in tmp_path.iterdir()][::-1]
    assert watcher.answer_obstacle == ""


def test_random_numbers_follow_the_seed(tmp_path):
    script = "print(os.urandom(8).hex(), os.urandom(8).hex(), hash('a'))"
    first, again, other = (output_of(Watcher(random_seed=n), script, tmp_path) for n in (1, 1, 2))
    assert first == again
    assert len({*first, *other}) == 6


SPAWNING = """
import os, select, sys
from workers.trace import linux
from workers.trace.watcher import PathWatcher

for words in (["/bin/cat", "/first"], ["/absent"], ["/bin/cat", "/second"]):
    (watcher := PathWatcher()).prepare_to_spawn()
    try:
        child = watcher.spawn(lambda: linux.spawn(words, {}, [0, 1, 2]))
        while not os.waitpid(child, os.WNOHANG)[0]:
            if select.select([watcher.listener], [], [], 0.01)[0]:
                watcher.serve()
    except FileNotFoundError as error:
        print("no", error.filename)
    watcher.end_step()
    os.path.exists("/ours")
    named = {path.decode() for _, path in watcher.accesses}
    print(*sorted(named & {"/first", "/second", "/absent", "/ours"}), watcher.obstacle)
print(len(os.listdir("/proc/self/task")))
"""


def test_one_thread_starts_every_program_and_each_watcher_sees_only_its_own():
    said = subprocess.run([sys.executable, "-c", SPAWNING], capture_output=True, text=True).stdout
    assert said.split() == ["/first", "no", "/absent", "/absent", "/second", "2"]
