"""A forked compile starts as a copy of the agent, and must keep none of its powers."""

from dataclasses import replace

from tests.support.audits import make_context, with_backends
from tests.support.recipes import plain_recipe
from workers.executors.executor import RunRequest
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions

DRIVER = """
import os

def load(library):
    pass

def compile_once(library, arguments):
    held = []
    for number in range(3, 64):
        try:
            held.append(os.fstat(number))
        except OSError:
            pass
    status = open("/proc/self/status").read().splitlines()
    powers = {int(line.split()[1], 16) for line in status if line[:6] in ("CapPrm", "CapEff")}
    os.write(1, repr((held, powers, os.read(0, 9), os.environ["GIVEN"], arguments)).encode())
    return 3
"""


@with_backends()
def test_a_fork_has_no_capabilities_and_none_of_the_agents_files(tmp_path, backend):
    context = make_context(tmp_path, {"nosy.py": DRIVER}, backend)
    dxc = context.toolchains["dxc"]
    nosy = replace(dxc, library=dxc.library._replace(driver=context.sources / "nosy.py"))
    nosy.__dict__["_identified"] = dxc._identified  # This driver could not give a version.
    request = RunRequest(plain_recipe(nosy, ["-Zi"], env={"GIVEN": "yes"}), Conditions())
    opening = context.executor.open(request, context.sources, context.limits, context.stop)
    with FileSpool() as spool, opening as sandbox:
        ending, _ = sandbox.run(request, 60, spool)
    assert (ending.code, ending.log) == (3, repr(([], {0}, b"", "yes", ["-Zi"])))
