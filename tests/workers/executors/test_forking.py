"""A forked compile starts as a copy of the agent, and must keep none of its powers."""

from tests.support.audits import make_context, with_backends
from workers.executors.linux.layout import SOURCES, SandboxLayout
from workers.executors.linux.session import AgentStep, AgentTask
from workers.executors.spool import FileSpool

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
    step = AgentStep([f"{SOURCES}/nosy.py", "library", "-Zi"], fork=True)
    session = context.executor.start_agent(
        SandboxLayout(context.sources), environment={"GIVEN": "yes"}
    )
    with FileSpool() as spool, session as agent:
        ending, _ = agent.run(AgentTask([step], 60), spool)
    assert (ending.code, ending.log) == (3, repr(([], {0}, b"", "yes", ["-Zi"])))
