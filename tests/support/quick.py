"""`pytest --quick`: leaves out tests marked `slow`, and those that need a server or a browser.

Those need no mark, and nor does a test that audits through the installed command. Each is skipped
at the moment that it, or a fixture of it, would start such a process.
"""

import subprocess

import pytest

from tests.support.tools import SHADERAUDIT

SLOW_COMMANDS = {
    *("bisect", "check", "ci", "rebuild", "record"),
    *("reduce", "replay", "serve", "submit", "worker"),
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out servers and slow tests.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make quick`, though it needs no server")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True, scope="session")
def _nothing_slow_if_quick(pytestconfig):
    start = subprocess.Popen.__init__

    def leave_out(*_, **__):
        pytest.skip("not a quick test")

    def start_if_quick(process, args, *more, **options):
        words = list(map(str, args)) if isinstance(args, list | tuple) else []
        if words[:1] == [SHADERAUDIT] and SLOW_COMMANDS & {*words[1:2]} and "--help" not in words:
            leave_out()
        start(process, args, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            for starter in ("Server.__init__", "Postgres.__init__"):
                patch.setattr(f"tests.support.servers.{starter}", leave_out)
            patch.setattr("playwright.sync_api.PlaywrightContextManager.__enter__", leave_out)
            patch.setattr(subprocess.Popen, "__init__", start_if_quick)
        yield
