from tests.support.audits import make_context, with_every_backend
from workers.executors.executor import Command, SandboxSpec, Task
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions


@with_every_backend
def test_a_tasks_own_files_are_seen_by_it_alone_and_are_not_its_outputs(tmp_path, backend):
    context = make_context(tmp_path, backend=backend)
    shell = context.toolchains["sh"]
    spec = SandboxSpec(context.sources, (shell,), Conditions())
    command = Command(shell, ["{ echo */; cat in/*; } > out; true"], ["out"], [])
    seen = []
    with FileSpool() as spool, context.executor.open(spec, context.stop) as sandbox:
        for files in ({"in/é": b"\xff\0", "empty/": b""}, {"in/b": b"two"}):
            _, written = sandbox.run(Task([command], 60, ".", "key", files=files), spool, None)
            seen.append({file.path: file.content.read() for file in written})
    assert seen == [{"out": b"empty/ in/\n\xff\0"}, {"out": b"in/\ntwo"}]
