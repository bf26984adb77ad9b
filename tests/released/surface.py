"""Reads what programs can depend on, in the same way for a release and for today's code."""

import dataclasses
import enum
import inspect
import io
import json
import lzma
import os
import re
import tarfile
from contextlib import redirect_stdout, suppress
from unittest import mock

import httpx

import bitcode
from app.cli import run
from tests.released.removals import unintended
from tests.support.projects import write
from tests.support.tools import PAIRS, ROOT, shaderaudit

FROZEN = ROOT / "tests" / "data" / "released"
RELEASES = sorted(path.name for path in FROZEN.iterdir() if path.is_dir())
PUBLIC_URL = "https://audit.example.com"
LIBRARY = "/opt/dxc/libdxcompiler.so"
"""Stands for the demo's DXC in the frozen registry."""
HOME = "/var/lib/shaderaudit"
"""Stands for SHADERAUDIT_HOME there."""
ROOT_OF_RECORDING = "/srv/game"
"""Stands for the folder in which the frozen recording was made."""

# A compiler that writes one recorded file in a plain run, and the other under `--vary path` or -B.
_PLAYBACK = """\
#!/bin/sh
if [ "$PWD" = /src ] && [ "$5" != -B ]; then cp "$1" "$4"; else cp "$2" "$4"; fi
"""


def frozen(name):
    """The value of a JSON file, such as `0.2.0/openapi.json`, which may be stored compressed."""
    plain, packed = FROZEN / name, FROZEN / f"{name}.xz"
    return json.loads(
        plain.read_bytes() if plain.exists() else lzma.decompress(packed.read_bytes())
    )


def unpack(name, folder):
    with tarfile.open(FROZEN / name) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


def signed_in(url, token):
    """A browser. It is handed its cookie, which is for HTTPS only since PUBLIC_URL is."""
    cookie = httpx.post(f"{url}/sign-in", data={"token": token}).headers["Set-Cookie"]

    def add_cookie(request):
        request.headers["Cookie"] = cookie.partition(";")[0]

    hooks = {"request": [add_cookie]}
    return httpx.Client(base_url=url, event_hooks=hooks, follow_redirects=True, timeout=120)


def help_of(command):
    with (
        mock.patch.dict(os.environ, COLUMNS="1000", NO_COLOR="1"),
        redirect_stdout(io.StringIO()) as printed,
        suppress(SystemExit),
    ):
        run([*command.split(), "--help"])
    assert printed.getvalue(), command
    return printed.getvalue()


def options_in(help_text):
    """What the help says of each option, by each of its spellings."""
    entries = re.findall(r"^[│ *]+(-.*(?:\n[│ ]{9,}[^-│ ].*)*)", help_text, re.MULTILINE)
    return {
        spelling: " ".join(entry.strip("│").split())
        for entry in entries
        for spelling in re.findall(
            r"(?<![\w-])--?[A-Za-z][\w-]*", re.split(r"[A-Z][a-z]", entry)[0]
        )
    }


def library():
    """Each name in `bitcode.__all__`, with its members, bases or parameters."""
    return {name: _described(getattr(bitcode, name)) for name in bitcode.__all__}


def _described(thing):
    if isinstance(thing, enum.EnumType):
        return {"members": {member.name: member.value for member in thing}}
    if isinstance(thing, type) and not dataclasses.is_dataclass(thing):
        return {"bases": {base.__name__: True for base in thing.__mro__}}
    parameters = inspect.signature(thing).parameters.values()
    return {
        "parameters": {
            each.name: {
                "position": None if each.kind is each.KEYWORD_ONLY else position,
                "default": None if each.default is each.empty else repr(each.default),
            }
            for position, each in enumerate(parameters)
        }
    }


def missing_fields(old, new):
    """The fields of `old` that `new` lacks or gives another type, whatever their values."""
    return unintended(f"{field} is gone" for field in sorted(_fields_in(old) - _fields_in(new)))


def _fields_in(document, path=""):
    """Such as `.builds[].name: str`, for each value that is not null."""
    if isinstance(document, dict):
        inner = (_fields_in(value, f"{path}.{key}") for key, value in document.items())
        return {f"{path}.{key}" for key in document}.union(*inner)
    if isinstance(document, list):
        return set().union(*(_fields_in(value, f"{path}[]") for value in document))
    return set() if document is None else {f"{path}: {type(document).__name__}"}


def lost(old, new, path=""):
    """Says what `old` holds and `new` lacks or has changed. `new` may have more keys."""
    return unintended(_lost(old, new, path))


def _lost(old, new, path):
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from _lost(value, new[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _lost(*pair, f"{path}[{index}]")
    elif old != new:
        yield f"{path} was {old!r:.200} and is {new!r:.200}"


def check_pairs(folder, names, waivers=(), pairs=PAIRS):
    """Audits each recorded pair as a flaky build, and as one with a side B. Gives the builds."""
    files = {"playback": _PLAYBACK}
    flaky, against = [], []
    for name in names:
        a, b = sorted((pairs / name).glob("[ab].*"))
        files |= {f"{name}/{side.name}": side.read_bytes() for side in (a, b)}
        command = ["playback", f"{name}/{a.name}", f"{name}/{b.name}", "-o", f"out{a.suffix}"]
        flaky.append({"name": name, "command": command})
        against.append(
            {"name": f"{name}, against", "command": command, "against": {"flags": ["-B"]}}
        )
    (write(folder, files) / "playback").chmod(0o755)
    env = {"SHADERAUDIT_HOME": str(folder / "home")}
    added = shaderaudit("toolchain", "add", "playback", folder / "playback", env=env)
    assert added.returncode == 0, added.stderr
    shared = {"diagnosis_seconds": 0, "extra_runs": 0, "policy": {"waivers": list(waivers)}}
    builds = []
    for spec in ({"builds": flaky, "vary": ["path"]}, {"builds": against}):
        write(folder, {"pairs.json": json.dumps(spec | shared)})
        done = shaderaudit("check", "pairs.json", "--format", "json", cwd=folder, env=env)
        assert done.returncode < 2, done.stderr + done.stdout
        builds += json.loads(done.stdout)["builds"]
    return builds
