"""Makes tests/data/released/ with the code that runs it: see the README there."""

import hashlib
import json
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.released import surface
from tests.released.surface import FROZEN
from tests.support.jobs import FLAKY, SOURCES, TONEMAP, many, spec
from tests.support.servers import Postgres, Redis, Stack, until
from tests.support.slack import Webhook
from tests.support.tools import PAIRS, dxc_library, shaderaudit

PROJECT = FROZEN / "project"
COMMANDS = [
    *["", "check", "submit", "diff", "inspect", "replay", "serve", "worker", "migrate"],
    *["token create", "token list", "token revoke", "slack set", "slack unset", "slack test"],
    *["toolchain list", "toolchain add", "toolchain install", "toolchain remove"],
]
BUNDLES = {
    "heap": ["--runs", "8", "--", *FLAKY["command"].split()],
    "time": ["--runs", "4", "--", "clang-16", "-c", "-emit-llvm", "stamp.c"],
    "path": ["--vary", "path", "--", "clang-16", "-g", "-c", "-emit-llvm", "blend.c"],
}


def save(name, value, indent=1):
    (FROZEN / name).parent.mkdir(exist_ok=True)
    (FROZEN / name).write_text(json.dumps(value, indent=indent, ensure_ascii=False) + "\n", "utf-8")


def run(*words, **options):
    done = shaderaudit(*words, **options)
    assert done.stdout or not done.returncode, done.stderr
    return done.stdout.strip()


def freeze_commands():
    def promised(entry):
        choices = re.search(r"[<{](\w+(?:[|,]\w+)+)[>}]", entry)
        default = re.search(r"\[default: (\S+)\]|; (\w+) by default|\((\d+)\)$", entry)
        return {
            "choices": re.split("[|,]", choices[1]) if choices else [],
            "default": default and default[default.lastindex],
        }

    helps = {command: surface.options_in(surface.help_of(command)) for command in COMMANDS}
    save("commands.json", {c: {o: promised(e) for o, e in h.items()} for c, h in helps.items()})
    save("library.json", surface.library())


def freeze_reports(scratch):
    report = run("check", "--format", "json", cwd=PROJECT)
    save("reports/check.json", json.loads(report))
    (FROZEN / "bundles").mkdir(exist_ok=True)
    for name, words in BUNDLES.items():
        report = run("check", "--format", "json", "--save", scratch / name, *words, cwd=PROJECT)
        save(f"reports/{name}.json", json.loads(report))
        bundle = shutil.copy(
            next(scratch.glob(f"{name}/*/bundle.zip")), f"{FROZEN}/bundles/{name}.zip"
        )
    save("reports/replay.json", json.loads(run("replay", bundle, "--format", "json")))
    for name, words in {
        "diff": ["dxil-debug-permuted/a.dxil", "dxil-debug-permuted/b.dxil"],
        "inspect": ["link-duplicate-idents/a.bc"],
    }.items():
        save(f"reports/{name}.json", json.loads(run(name, *words, "--format", "json", cwd=PAIRS)))
    for file, pairs in (("problems.json", PAIRS), ("faults.json", PAIRS.with_name("faults"))):
        names = sorted(path.name for path in pairs.iterdir() if path.is_dir())
        builds = surface.check_pairs(scratch / pairs.name, names, pairs=pairs)
        save(file, {build["name"]: build["problem"] for build in builds})


def freeze_registry(scratch):
    home = scratch / "registry"
    env = {"SHADERAUDIT_HOME": str(home)}
    for words in (
        ["dxc-shipped", dxc_library()],
        ["clang-ci", "/usr/bin/clang-16"],
        ["linker", "/usr/bin/llvm-link-16"],
        ["optimiser", "/usr/bin/opt-16"],
        ["copy", "/usr/bin/cp", "--family", "other"],
    ):
        run("toolchain", "add", *words, env=env)
    (FROZEN / "toolchains").mkdir(exist_ok=True)
    for file in (home / "toolchains").glob("*.json"):
        text = file.read_text().replace(str(dxc_library()), surface.LIBRARY)
        (FROZEN / "toolchains" / file.name).write_text(text)
    listed = json.loads(run("toolchain", "list", "--format", "json", env=env))["toolchains"]
    save("reports/toolchains.json", {"toolchains": [t for t in listed if t["name"] == "clang-ci"]})


def freeze_store(stack, name):
    """Fills a service, writes down what it answers, and kills it with work still to do."""

    def command(*words, **options):
        return run(*words, env=stack.env, **options)

    tokens = {
        kind: command("token", "create", *words)
        for kind, words in {
            "write": ["--project", "game", "--name", "ci"],
            "read": ["--project", "game", "--read-only"],
            "revoked": ["--project", "game", "--name", "old"],
            "other": ["--project", "engine"],
            "worker": ["--worker"],
        }.items()
    }
    rows = json.loads(command("token", "list", "--format", "json"))["tokens"]
    command("token", "revoke", next(t["id"] for t in rows if t["name"] == "old"))
    client = stack.client(tokens["write"])
    stack.env["SHADERAUDIT_TOKEN"] = tokens["write"]

    with Webhook() as webhook:
        command("slack", "set", "--project", "game", input=webhook.url)
        jobs = [json.loads(command("submit", "--format", "json", cwd=PROJECT))["id"]]
        webhook.usual = (429, "rate_limited", {"Retry-After": "600"})
        flaky = spec(FLAKY, TONEMAP, runs=8, diagnosis_seconds=120, branch="main", commit="9be01d3")
        posted = stack.post_job(flaky, SOURCES, tokens["write"], {"Idempotency-Key": "run-8"})
        jobs.append(posted.json()["id"])
        stack.wait(jobs[-1], tokens["write"])
        until(lambda: webhook.posts and webhook.posts[-1].status == 429, "an alert that must wait")
    pair = {side: (PAIRS / "spirv-constant-changed" / f"{side}.spv").read_bytes() for side in "ab"}
    compared = f"/api/v1/comparisons/{client.post('/api/v1/comparisons', files=pair).json()['id']}"
    until(lambda: client.get(compared).json()["comparison"], "the comparison")

    half_done = stack.submit(many(8), SOURCES, tokens["write"])
    until(lambda: stack.status(half_done, tokens["write"])["counts"], "the first results")
    stack.workers[0].process.send_signal(signal.SIGSTOP)
    jobs.append(stack.submit(spec(TONEMAP), SOURCES, tokens["write"]))
    client.post(f"/api/v1/jobs/{jobs[-1]}/cancel")
    queued = stack.submit(spec(TONEMAP), SOURCES, tokens["write"])
    assert stack.status(half_done, tokens["write"])["state"] == "running"

    routes = [f"/api/v1/jobs/{job}{tail}" for job in jobs for tail in ("", "/report", "/builds")]
    routes += [compared, "/api/v1/jobs?state=done", f"/api/v1/jobs/{jobs[1]}/builds/1"]
    answers = {route: client.get(route).raise_for_status().json() for route in routes}
    digests = set(re.findall("[0-9a-f]{64}", json.dumps(answers)))
    routes = [f"/api/v1/jobs/{jobs[1]}/builds/1/bundle"]
    routes += [f"/api/v1/artifacts/{digest}" for digest in sorted(digests)]
    files = {route: client.get(route) for route in routes}
    save("openapi.json", client.get("/api/v1/openapi.json").json())
    save("metrics.json", re.findall(r"# TYPE (shaderaudit\S+ \w+)", client.get("/metrics").text))
    told = {
        "tokens": tokens,
        "token_list": json.loads(command("token", "list", "--format", "json")),
        "repeated": {"key": "run-8", "spec": flaky, "job": jobs[1]},
        "unfinished": {half_done: 8, queued: 1},
        "answers": answers,
        "files": {
            r: hashlib.sha256(f.content).hexdigest() for r, f in files.items() if f.is_success
        },
    }
    save(f"{name}/answers.json", told, indent=None)
    stack.workers[0].kill()
    stack.api.stop()

    def nobody(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FROZEN / name / "home.tar.xz", "w:xz") as archive:
        for path in sorted(stack.home.iterdir()):
            archive.add(path, path.name, filter=nobody)


def freeze_stores(scratch):
    with Postgres() as postgres, Redis(scratch) as redis:
        url = postgres.new_database()
        stores = {"sqlite": {}, "postgres": {"database_url": url, "broker_url": redis.url}}
        for kind, urls in stores.items():
            settings = {"public_url": surface.PUBLIC_URL, **urls}
            with Stack(scratch / kind, embedded=False, **settings) as stack:
                stack.add_worker(slots=1)
                freeze_store(stack, kind)
        dump = ["--format=custom", "--no-owner", f"--file={FROZEN}/postgres/shaderaudit.dump"]
        subprocess.run([postgres.bin / "pg_dump", *dump, url], check=True)


if __name__ == "__main__":
    freeze_commands()
    for step in (freeze_reports, freeze_registry, freeze_stores):
        with tempfile.TemporaryDirectory() as folder:
            step(Path(folder))
