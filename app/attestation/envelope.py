"""Puts a statement into a DSSE envelope, and takes it out again if a trusted key signed it."""

from base64 import b64decode, b64encode
from collections.abc import Sequence

from pydantic import BaseModel, Field

from app.attestation.keys import PrivateKey, PublicKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_SIGNATURES = 16

_FROM_URL_SAFE = str.maketrans("-_", "+/")


class EnvelopeError(Exception):
    """An envelope proves nothing. The message completes a sentence that starts with "it"."""


class _Signature(BaseModel, extra="forbid"):
    keyid: str = ""
    sig: str


class _Envelope(BaseModel, extra="forbid"):
    payload_type: str = Field(alias="payloadType")
    payload: str
    signatures: list[_Signature] = Field(max_length=MAX_SIGNATURES)


def seal(payload: bytes, key: PrivateKey) -> str:
    """Gives the envelope as one line of JSON, with its line ending."""
    signature = _Signature(keyid=key.public.id, sig=b64encode(key.sign(_signed(payload))).decode())
    envelope = _Envelope(
        payloadType=PAYLOAD_TYPE, payload=b64encode(payload).decode(), signatures=[signature]
    )
    return envelope.model_dump_json(by_alias=True) + "\n"


def unseal(line: bytes, keys: Sequence[PublicKey]) -> bytes:
    """Gives the payload. Even what is not signed must be exact, so that any damage shows."""
    try:
        envelope = _Envelope.model_validate_json(line)
        payload = _decoded(envelope.payload)
        signatures = [(each.keyid, _decoded(each.sig)) for each in envelope.signatures]
    except ValueError:
        raise EnvelopeError("is not a whole DSSE envelope on one line") from None
    if envelope.payload_type != PAYLOAD_TYPE:
        raise EnvelopeError("does not hold an in-toto statement")
    tries = [(key, sig) for keyid, sig in signatures for key in keys if keyid in ("", key.id)]
    if not tries:
        raise EnvelopeError("is not signed by a key that was given")
    if not any(key.signed(_signed(payload), signature) for key, signature in tries):
        raise EnvelopeError("does not match its signature")
    return payload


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
