"""A recipient's S3 keys. Nothing is stored: the id says whose they are, and the secret follows.

The secret key is derived from the secret that the recipient signed in with, so it ends with that.
"""

import json
import time
from base64 import b32decode, b32encode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from sharing_server.access.authenticator import Authenticator
from sharing_server.access.recipient import Recipient
from sharing_server.doors.s3.faults import BadSignature
from sharing_server.tokens.keyring import Keyring

_PREFIX = "DSK1"
_LONGEST_ID = 16_384


@dataclass(frozen=True)
class S3Keys:
    """What a recipient signs with."""

    id: str
    secret: str = field(repr=False)
    expires: datetime | None


@dataclass(frozen=True)
class KeyHolder:
    """The recipient that a key id names, with one of the secret keys that the id may go with."""

    recipient: Recipient
    issued: float
    secret: str = field(repr=False)


def issue_keys(keyring: Keyring, recipient: Recipient, issued: float | None = None) -> S3Keys:
    """Makes keys that count as issued now, or at a time. That bounds how far back they read."""
    issued_ms = int((issued or time.time()) * 1000)
    # A federated recipient has no secret here, so its keys carry the end of its token.
    ends = (
        [recipient.claims, int(recipient.expires.timestamp())]
        if recipient.claims and recipient.expires
        else []
    )
    fields = json.dumps([recipient.name, issued_ms, *ends], separators=(",", ":"))
    id = _PREFIX + b32encode(fields.encode()).decode().rstrip("=")
    return S3Keys(
        id, _secrets(keyring, id, recipient, recipient.secret_hash)[0], recipient.access_ends
    )


def holders_of(keyring: Keyring, authenticator: Authenticator, id: str) -> Iterator[KeyHolder]:
    """Yields the recipient that a key id names, once with each secret key that it may have.

    None of them is known to be the caller until its secret has checked a signature.
    """
    unknown = BadSignature(
        "InvalidAccessKeyId",
        "These keys are not valid, or no longer. Get new ones from /s3-access.",
    )
    try:
        encoded = id[:_LONGEST_ID].removeprefix(_PREFIX)
        fields = json.loads(b32decode(encoded + "=" * (-len(encoded) % 8)))
    except (ValueError, RecursionError):
        raise unknown from None
    match fields:
        case [str(name), int(issued)] if ":" not in name:
            recipient = authenticator.named(name)
        case [str(name), int(issued), str(claims), int(ends)] if time.time() < ends:
            recipient = authenticator.named(name, claims)
        case _:
            raise unknown
    if recipient is None or not 0 <= issued < 2**53:
        raise unknown
    for secret_hash in authenticator.live_secret_hashes(recipient.name) or [""]:
        for secret in _secrets(keyring, id, recipient, secret_hash):
            yield KeyHolder(authenticator.holding(recipient, secret_hash), issued / 1000, secret)


def _secrets(keyring: Keyring, id: str, recipient: Recipient, secret_hash: str) -> list[str]:
    keys = keyring.derive("S3 key", ascii([id, recipient.identity, secret_hash]))
    return [b64encode(key[:30], b"xy").decode() for key in keys]
