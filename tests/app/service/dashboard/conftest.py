import secrets

import pytest

from tests.support.dashboard import Visit, store_job
from tests.support.reports import report_of
from tests.support.servers import Stack


class Project:
    """A project of one test's own, and a visit that is signed in to it."""

    def __init__(self, site):
        self.site, self.name = site, f"game-{secrets.token_hex(4)}"
        self.token = site.token(self.name)
        self.visit = Visit(site.url, self.token)

    def store(self, results, **fields):
        """Gives the path of a finished job with these results."""
        report = report_of(results, **fields)
        return f"/jobs/{store_job(self.site.database, self.name, report, fields.get('policy'))}"

    def submit(self):
        """Gives the path of a job that waits, since the site has no worker."""
        spec = {"builds": [{"command": "dxc -T ps_6_0 waiting.hlsl"}]}
        return f"/jobs/{self.site.submit(spec, {'waiting.hlsl': ''}, self.token)}"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("site"), embedded=False) as stack:
        yield stack


@pytest.fixture
def project(site):
    return Project(site)


@pytest.fixture
def other_project(site):
    return Project(site)
