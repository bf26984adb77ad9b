"""`pytest --quick`: leaves out tests marked `slow`, and any that starts a server or a browser.

The second kind needs no mark. It is skipped at the moment that it, or a fixture of it, would
start one.
"""

import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Only tests that start no server.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make quick`, though it needs no server")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True, scope="session")
def _no_servers_if_quick(pytestconfig):
    def leave_out(*_, **__):
        pytest.skip("it needs a server or a browser")

    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            for starter in ("Server.__init__", "Postgres.__init__"):
                patch.setattr(f"tests.support.servers.{starter}", leave_out)
            patch.setattr("playwright.sync_api.PlaywrightContextManager.__enter__", leave_out)
        yield
