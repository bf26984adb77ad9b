import socket

from tests.support.evidence import forge_outputs
from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.servers import Stack
from tests.support.tools import shaderaudit


def test_a_struck_out_worker_decides_no_later_job(tmp_path):
    def audit():
        (build,) = stack.wait(stack.submit(spec(TONEMAP, reuse=True), SOURCES))["builds"]
        return build["verdict"], len(build["runs"]), build["reused"]

    with Stack(tmp_path) as stack:
        first = stack.wait(stack.submit(spec(TONEMAP), SOURCES))["id"]
        forge_outputs(stack, first)  # As if the worker had compiled from damaged sources.
        stack.wait(stack.submit(spec(TONEMAP), SOURCES))
        assert audit()[0] == "nondeterministic"

        other = shaderaudit("strike", "another-host", env=stack.env)
        assert (other.returncode, "nothing is remembered" in other.stderr) == (2, True)
        struck = shaderaudit("strike", socket.gethostname(), env=stack.env)
        assert "1 build and 1 flaky mark" in struck.stdout
        assert audit() == ("reproducible", 2, False)
