import socket

from sqlalchemy import update

from app.service.store.tables import WitnessRow
from tests.support.jobs import SOURCES, TONEMAP, spec
from tests.support.servers import Stack
from tests.support.tools import shaderaudit


def test_a_struck_out_worker_decides_no_later_job(tmp_path):
    def audit():
        (build,) = stack.wait(stack.submit(spec(TONEMAP, reuse=True), SOURCES))["builds"]
        return build["verdict"], len(build["runs"]), build["reused"]

    with Stack(tmp_path) as stack:
        audit()
        # As if the worker had then compiled from damaged sources.
        with stack.database.writing() as session:
            session.execute(update(WitnessRow).values(digest="0" * 64))
        assert audit()[0] == "nondeterministic"

        other = shaderaudit("strike", "another-host", env=stack.env)
        assert (other.returncode, "nothing is remembered" in other.stderr) == (2, True)
        struck = shaderaudit("strike", socket.gethostname(), env=stack.env)
        assert "1 build, 2 digests and 1 flaky mark" in struck.stdout
        assert audit() == ("reproducible", 2, False)
