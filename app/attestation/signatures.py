"""Signs statements into DSSE envelopes with ECDSA P-256 or Ed25519 keys, and opens them again."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from pydantic import BaseModel, Field

from workers.errors import TroubleError

MAX_KEY_BYTES = 1 << 20
MAX_SIGNATURES = 16
PAYLOAD_TYPE = "application/vnd.in-toto+json"

# PEM allows text before a block, which other programs pass over.
_LABEL = "shaderaudit project: "
_PUBLIC_BLOCK = re.compile(
    rf"(?:{_LABEL}(.{{1,200}})\s+)?(-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----)"
)
_FROM_URL_SAFE = str.maketrans("-_", "+/")
_MAKE_PRIVATE = "make one with `openssl genpkey -algorithm ed25519 -out key.pem`"
_MAKE_PUBLIC = "`openssl pkey -in key.pem -pubout` gives the public half of a private key"


@dataclass(frozen=True)
class PublicKey:
    key: ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey
    project: str | None = None
    """The only project that it vouches for, if its file says so."""

    @cached_property
    def id(self) -> str:
        """Gives its OpenSSH fingerprint. cosign passes over a signature with any other key id."""
        fingerprint = serialization.ssh_key_fingerprint(self.key, SHA256())
        return "SHA256:" + b64encode(fingerprint).decode().rstrip("=")

    def pem(self) -> str:
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return self.key.public_bytes(serialization.Encoding.PEM, form).decode()

    def signed(self, message: bytes, signature: bytes) -> bool:
        try:
            if isinstance(self.key, ed25519.Ed25519PublicKey):
                self.key.verify(signature, message)
            else:
                self.key.verify(signature, message, ec.ECDSA(SHA256()))
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class PrivateKey:
    key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

    @classmethod
    def generate(cls) -> Self:
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def from_pem(cls, pem: bytes, name: object = "the key") -> Self:
        try:
            key = serialization.load_pem_private_key(pem, None)
        except (TypeError, ValueError, UnsupportedAlgorithm):
            fault = "is not a private key in PEM form"
            if b"ENCRYPTED" in pem:
                fault = "is protected by a password, and only a plain key can be used"
            elif b"PUBLIC KEY" in pem:
                fault = "is a public key, and signing takes the private one"
            raise TroubleError(f"{name} {fault}: {_MAKE_PRIVATE}") from None
        if isinstance(key, ed25519.Ed25519PrivateKey) or (
            isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1)
        ):
            return cls(key)
        raise TroubleError(f"{name} is neither an ECDSA P-256 nor an Ed25519 key: {_MAKE_PRIVATE}")

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey(self.key.public_key())

    def pem(self) -> str:
        form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self.key.private_bytes(serialization.Encoding.PEM, form, plain).decode()

    def sign(self, message: bytes) -> bytes:
        if isinstance(self.key, ed25519.Ed25519PrivateKey):
            return self.key.sign(message)
        return self.key.sign(message, ec.ECDSA(SHA256()))


def read_private_key(path: Path) -> PrivateKey:
    return PrivateKey.from_pem(_read(path), path)


def limited_to(project: str, pem: str) -> str:
    """Labels a public key, so that `verify` trusts it only for statements about that project."""
    return f"{_LABEL}{project}\n{pem}"


def read_public_keys(path: Path) -> list[PublicKey]:
    """Reads every public key in a file, such as all those that a service has signed with."""
    data = _read(path)
    # Windows PowerShell saves a command's output as UTF-16.
    blocks = _PUBLIC_BLOCK.findall(data.decode(json.detect_encoding(data), "replace"))
    if not blocks:
        raise TroubleError(f"{path} holds no public key in PEM form: {_MAKE_PUBLIC}")
    return [
        _public_key(pem.encode(), project.rstrip("\r") or None, path) for project, pem in blocks
    ]


def _public_key(pem: bytes, project: str | None, path: Path) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise TroubleError(f"{path} holds a public key that is damaged") from None
    if isinstance(key, ed25519.Ed25519PublicKey) or (
        isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
    ):
        return PublicKey(key, project)
    raise TroubleError(f"{path} holds a key that is neither ECDSA P-256 nor Ed25519")


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_KEY_BYTES)
    except OSError as error:
        # A key that was passed in place of its file's name must not reach a CI log.
        name = "that --key names" if "-----BEGIN" in str(path) else path
        raise TroubleError(f"cannot read the key file {name}: {error.strerror}") from None


class EnvelopeError(Exception):
    """An envelope proves nothing. The message completes a sentence that starts with "it"."""


class _Signature(BaseModel):
    keyid: str | None = None
    sig: str


class _Envelope(BaseModel):
    """DSSE tells readers to ignore the fields that they do not know."""

    payload_type: str = Field(alias="payloadType")
    payload: str
    signatures: list[_Signature] = Field(max_length=MAX_SIGNATURES, fail_fast=True)


def seal(payload: bytes, key: PrivateKey) -> str:
    """Gives the envelope as one line of JSON, with its line ending."""
    signature = _Signature(keyid=key.public.id, sig=b64encode(key.sign(_signed(payload))).decode())
    envelope = _Envelope(
        payloadType=PAYLOAD_TYPE, payload=b64encode(payload).decode(), signatures=[signature]
    )
    return envelope.model_dump_json(by_alias=True) + "\n"


def unseal(line: bytes, keys: Sequence[PublicKey]) -> tuple[bytes, list[PublicKey]]:
    """Gives the payload, and those of the keys that signed it."""
    try:
        envelope = _Envelope.model_validate_json(line)
        payload = _decoded(envelope.payload)
        signatures = [(each.keyid, _decoded(each.sig)) for each in envelope.signatures]
    except ValueError:
        raise EnvelopeError("is not a whole DSSE envelope on one line") from None
    if envelope.payload_type != PAYLOAD_TYPE:
        raise EnvelopeError("does not hold an in-toto statement")
    tries = [(key, sig) for keyid, sig in signatures for key in keys if keyid in (None, "", key.id)]
    if not tries:
        raise EnvelopeError("is not signed by a key that was given")
    signers = [key for key, signature in tries if key.signed(_signed(payload), signature)]
    if not signers:
        raise EnvelopeError("does not match its signature")
    return payload, signers


def _signed(payload: bytes) -> bytes:
    """Gives what DSSE calls the pre-authentication encoding, which the signature covers."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _decoded(text: str) -> bytes:
    """DSSE allows either base64 alphabet. The spare bits of the last character must be zero."""
    standard = text.translate(_FROM_URL_SAFE)
    data = b64decode(standard, validate=True)
    if b64encode(data).decode() != standard:
        raise ValueError
    return data
