"""Makes a release's folder in tests/data/released/ with that release: see the README there."""

import hashlib
import json
import lzma
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.released import surface
from tests.support.dashboard import Document
from tests.support.jobs import FLAKY, SOURCES, TONEMAP, many, spec
from tests.support.projects import write
from tests.support.servers import Postgres, Redis, Stack, until
from tests.support.signing import key_pair
from tests.support.slack import Webhook, words
from tests.support.tools import PAIRS, dxc_library, shaderaudit

FROZEN = surface.FROZEN / version("shaderaudit")
PROJECT = FROZEN / "project"
COMMANDS = [
    *["", "check", "submit", "diff", "inspect", "replay", "serve", "worker", "migrate"],
    *["token create", "token list", "token revoke", "slack set", "slack unset", "slack test"],
    *["toolchain list", "toolchain add", "toolchain install", "toolchain remove"],
    *["record", "reduce", "bisect", "verify", "jobs", "report", "strike", "backup", "restore"],
    *["storage move", "key list", "key export", "key rotate", "key revoke", "completion"],
]
BUNDLES = {
    "heap": ["--runs", "8", "--", *FLAKY["command"].split()],
    "time": ["--runs", "4", "--", "clang-16", "-c", "-emit-llvm", "stamp.c"],
    "path": ["--vary", "path", "--", "clang-16", "-g", "-c", "-emit-llvm", "blend.c"],
}


def save(name, value):
    text = (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()
    large = len(text) > 20_000
    write(FROZEN, {f"{name}.xz": lzma.compress(text)} if large else {name: text})


def pack(name, folder):
    def nobody(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FROZEN / name, "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=nobody)


def run(*given, **options):
    done = shaderaudit(*given, **options)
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
    for name, given in BUNDLES.items():
        report = run("check", "--format", "json", "--save", scratch / name, *given, cwd=PROJECT)
        save(f"reports/{name}.json", json.loads(report))
        bundle = shutil.copy(
            next(scratch.glob(f"{name}/*/bundle.zip")), f"{FROZEN}/bundles/{name}.zip"
        )
    save("reports/replay.json", json.loads(run("replay", bundle, "--format", "json")))
    for name, given in {
        "diff": ["dxil-debug-permuted/a.dxil", "dxil-debug-permuted/b.dxil"],
        "inspect": ["link-duplicate-idents/a.bc"],
    }.items():
        save(f"reports/{name}.json", json.loads(run(name, *given, "--format", "json", cwd=PAIRS)))
    for file, pairs in (("problems.json", PAIRS), ("faults.json", PAIRS.with_name("faults"))):
        names = sorted(path.name for path in pairs.iterdir() if path.is_dir())
        builds = surface.check_pairs(scratch / pairs.name, names, pairs=pairs)
        save(file, {build["name"]: build["problem"] for build in builds})


def freeze_project_files(scratch):
    """What a project keeps between jobs: a recording, a baseline, evidence and an attestation."""
    game = shutil.copytree(PROJECT, scratch / "game")
    run("record", "-o", "recording.json", "--", "make", "-s", cwd=game)
    recording = (game / "recording.json").read_text()
    write(FROZEN, {"recording.json": recording.replace(str(game), surface.ROOT_OF_RECORDING)})

    private, public = key_pair(scratch)
    signed = ["--attest", FROZEN / "attestation.jsonl", "--key", private]
    kept = ["--evidence", scratch / "evidence", "--save-outputs", FROZEN / "attested"]
    given = [FROZEN / "recording.json", "--root", game, "--policy", "policy.toml", *signed, *kept]
    save("reports/recorded.json", json.loads(run("check", *given, "--format", "json", cwd=game)))
    shutil.copy(public, FROZEN / "attestation.pub")
    pack("evidence.tar.xz", scratch / "evidence")
    given = ["--attestation", "attestation.jsonl", "--key", "attestation.pub", "attested"]
    save("reports/verify.json", json.loads(run("verify", *given, "--format", "json", cwd=FROZEN)))
    given = ["recording.json", "--against-shipped", "--diagnosis-seconds", "0", "--root-at", "/src"]
    save("reports/shipped.json", json.loads(run("check", *given, "--format", "json", cwd=game)))


def freeze_registry(scratch):
    home = scratch / "registry"
    env = {"SHADERAUDIT_HOME": str(home)}
    for given in (
        ["dxc-shipped", dxc_library()],
        ["clang-ci", "/usr/bin/clang-16"],
        ["linker", "/usr/bin/llvm-link-16"],
        ["optimiser", "/usr/bin/opt-16"],
        ["copy", "/usr/bin/cp", "--family", "other"],
    ):
        run("toolchain", "add", *given, env=env)
    (FROZEN / "toolchains").mkdir(exist_ok=True)
    for file in (home / "toolchains").glob("*.json"):
        text = file.read_text().replace(str(dxc_library()), surface.LIBRARY)
        (FROZEN / "toolchains" / file.name).write_text(text)
    listed = json.loads(run("toolchain", "list", "--format", "json", env=env))["toolchains"]
    save("reports/toolchains.json", {"toolchains": [t for t in listed if t["name"] == "clang-ci"]})


def freeze_history(stack, token):
    """Gives the project `engine` branches, shards, a waiver, triage and three signing keys."""
    env, game = stack.env | {"SHADERAUDIT_TOKEN": token}, stack.folder / "game"
    client, jobs = stack.client(token), {}
    policy = (PROJECT / "policy.toml").read_text().replace("stamp.c", "a.c")

    def audit(label, branch, commit, faulty, *given, command="submit"):
        names = ("a", "b", "hud", "ui")
        values = {name: "__TIME__" if name in faulty else '"steady"' for name in names}
        write(game, {f"{n}.c": f"const char *{n} = {value};\n" for n, value in values.items()})
        builds = [{"name": f"{n}.c", "command": f"clang-16 -c -emit-llvm {n}.c"} for n in names]
        document = spec(*builds, extra_runs=0, branch=branch, commit=commit)
        write(game, {"job.json": json.dumps(document), "policy.toml": policy})
        run(command, "job.json", *given, env=env, cwd=game)
        jobs[label] = client.get("/api/v1/jobs").json()["jobs"][0]["id"]
        stack.wait(jobs[label], token)

    with Webhook() as webhook:
        run("slack", "set", "--project", "engine", input=webhook.url, env=env)
        audit("clean", "main", "c1", [], "--reuse", "--save-outputs", stack.folder / "outputs")
        audit("first fault", "main", "c2", ["a"], "--diagnosis-seconds", "120")
        audit("feature", "feature", "f1", ["a", "hud"], "--baseline", "main")
        audit("shard 1", "main", "c3", ["a", "b"], "--shard", "1/2", "--reuse")
        audit("shard 2", "main", "c3", ["a", "b"], "--shard", "2/2", "--reuse")
        audit("fix", "fix", "x1", ["b"], "--baseline", "main")
        audit("waived", "release", "r1", ["a"], "--policy", "policy.toml")
        audit("published", "local", "l1", ["ui"], "--publish", command="check")
        until(lambda: webhook.accepted, "an alert")
        run("slack", "unset", "--project", "engine", env=env)
    links = re.findall(f"<{surface.PUBLIC_URL}([^|]+)", "".join(map(words, webhook.accepted)))

    (problem,) = stack.status(jobs["first fault"], token)["problems"]
    note, reduced = (
        "Known: the title screen shows the time",
        f"/jobs/{jobs['first fault']}/builds/1",
    )
    visit = surface.signed_in(stack.url, token)
    csrf = re.search(r'name="csrf" value="(.+?)"', visit.get("/compare").text)[1]
    for path, form in {
        f"/problems/{problem['id']}/acknowledge": {"note": note},
        "/default-branch": {"branch": "main"},
        f"{reduced}/reduce": {},
    }.items():
        visit.post(path, data={"csrf": csrf, **form}).raise_for_status()
    until(lambda: "Reduce again" in visit.get(reduced).text, "the reduction", 300)
    download = next(a for a in Document(visit.get(reduced).text).links() if "reduced.zip" in a)

    attestations = {}
    for state in ("revoked", "retired", "signing"):
        if attestations:
            run("key", "rotate", env=env)
        attestations[state] = client.get(f"/api/v1/jobs/{jobs['clean']}/attestation").text
    run("key", "revoke", "1", env=env)
    return {
        "jobs": jobs,
        "links": links,
        "problem": problem["id"],
        "note": note,
        "reduced": reduced,
        "reduction": hashlib.sha256(visit.get(download).content).hexdigest(),
        "attestations": attestations,
        "attested": {p.name: p.read_bytes().hex() for p in (stack.folder / "outputs").iterdir()},
        "key_list": json.loads(run("key", "list", "--format", "json", env=env)),
        "answers": {
            route: client.get(route).raise_for_status().json()
            for job in jobs.values()
            for route in (f"/api/v1/jobs/{job}{tail}" for tail in ("", "/report", "/builds"))
        },
    }


def freeze_store(stack, name):
    """Fills a service, writes down what it answers, and kills it with work still to do."""

    def command(*given, **options):
        return run(*given, env=stack.env, **options)

    tokens = {
        kind: command("token", "create", *given)
        for kind, given in {
            "write": ["--project", "game", "--name", "ci"],
            "read": ["--project", "game", "--read-only"],
            "revoked": ["--project", "game", "--name", "old"],
            "other": ["--project", "engine"],
            "both": ["--project", "game", "--project", "engine"],
            "worker": ["--worker"],
        }.items()
    }
    rows = json.loads(command("token", "list", "--format", "json"))["tokens"]
    command("token", "revoke", next(t["id"] for t in rows if t["name"] == "old"))
    history = freeze_history(stack, tokens["other"])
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
        "history": history,
        "files": {
            r: hashlib.sha256(f.content).hexdigest() for r, f in files.items() if f.is_success
        },
    }
    save(f"{name}/answers.json", told)
    stack.workers[0].kill()
    if name == "sqlite":
        command("backup", backup := stack.folder / "backup.tar")
        write(FROZEN, {"backup.tar.xz": lzma.compress(backup.read_bytes())})
    stack.api.stop()
    pack(f"{name}/home.tar.xz", stack.home)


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
    for step in (freeze_reports, freeze_project_files, freeze_registry, freeze_stores):
        with tempfile.TemporaryDirectory() as folder:
            step(Path(folder))
