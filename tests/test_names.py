import ast
from collections import defaultdict

from tests.support.tools import ROOT


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for package in ("app", "bitcode", "workers"):
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert "Settings" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
