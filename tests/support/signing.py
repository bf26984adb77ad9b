"""Keys as users make them, and attestations as other tools read them."""

import json
import subprocess
from base64 import b64decode

from tests.support.tools import tool

ALGORITHMS = {
    "p256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "ed25519": ["ed25519"],
}


def key_pair(folder, algorithm=ALGORITHMS["p256"], name="key"):
    """Gives the paths of a private key from openssl, and of its public half."""
    private, public, openssl = folder / f"{name}.pem", folder / f"{name}.pub", tool("openssl")
    subprocess.run([openssl, "genpkey", "-algorithm", *algorithm, "-out", private], check=True)
    subprocess.run([openssl, "pkey", "-in", private, "-pubout", "-out", public], check=True)
    return private, public


def statements(text):
    return [json.loads(b64decode(json.loads(line)["payload"])) for line in text.splitlines()]


def cosign_accepts(envelope, public_key, file):
    words = ["--insecure-ignore-tlog", "--key", public_key, "--signature", envelope, file]
    kind = ["--type", "urn:shaderaudit:reproducible-build:v1"]
    command = [tool("cosign"), "verify-blob-attestation", *kind, *words]
    return subprocess.run(command, env={"HOME": envelope.parent}, timeout=120).returncode == 0
