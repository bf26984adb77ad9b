"""Docker gives every container the host's HTTP_PROXY, which cannot reach the API."""

import re
from urllib.request import proxy_bypass_environment

import pytest
import yaml

from tests.support.tools import ROOT


@pytest.mark.parametrize("name", ["api", "worker"])
def test_a_service_goes_straight_to_the_api(name):
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"][name]
    env = service["environment"]
    hosts = re.findall(r"http://([\w.:]+)", f"{service['healthcheck']['test']} {env}")
    assert hosts
    # Docker sets both spellings, and programs differ in which they prefer.
    for variable in ("no_proxy", "NO_PROXY"):
        assert all(proxy_bypass_environment(host, {"no": env[variable]}) for host in hosts)
