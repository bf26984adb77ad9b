import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.fixtures", "tests.support.quick"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_home(tmp_path_factory):
    """Keeps the developer's settings, toolchains and CI variables out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SHADERAUDIT_", "GITHUB_", "GITLAB_", "CI_")):
                patch.delenv(name)
        patch.setenv("SHADERAUDIT_HOME", str(tmp_path_factory.mktemp("home")))
        yield
