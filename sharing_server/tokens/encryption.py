"""Encrypts the secrets that the server has to use again, and so cannot keep as hashes.

A secret is encrypted under each of the signing keys, with AES-256-GCM. Replicas can then all read
it while they go through the steps of a rotation, as long as any one of those keys is left.
"""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sharing_server.config.push import ENCRYPTED_PREFIX
from sharing_server.tokens.keyring import Keyring

_PURPOSE = "encryption of a stored secret"
_NONCE_BYTES = 12


def encrypted(keyring: Keyring, owner: str, secret: str) -> str:
    """Encrypts a secret, so that it can be decrypted only for the same owner."""
    parts = []
    for key in keyring.derive(_PURPOSE, owner):
        nonce = os.urandom(_NONCE_BYTES)
        content = nonce + AESGCM(key).encrypt(nonce, secret.encode(), None)
        parts.append(urlsafe_b64encode(content).decode())
    return ENCRYPTED_PREFIX + ".".join(parts)


def decrypted(keyring: Keyring, owner: str, text: str) -> str | None:
    """Gives the secret in a text, or None if none of the keys opens it."""
    found = (_opened(key, text) for key in keyring.derive(_PURPOSE, owner))
    return next((secret for secret in found if secret is not None), None)


def under_every_key(keyring: Keyring, owner: str, text: str) -> str:
    """Gives a text that each of the keys opens. It stays as it is if all do already, or none."""
    found = [_opened(key, text) for key in keyring.derive(_PURPOSE, owner)]
    secrets = [secret for secret in found if secret is not None]
    return encrypted(keyring, owner, secrets[0]) if 0 < len(secrets) < len(found) else text


def _opened(key: bytes, text: str) -> str | None:
    for part in text.removeprefix(ENCRYPTED_PREFIX).split("."):
        with suppress(InvalidTag, ValueError):
            content = urlsafe_b64decode(part)
            nonce, rest = content[:_NONCE_BYTES], content[_NONCE_BYTES:]
            return AESGCM(key).decrypt(nonce, rest, None).decode()
    return None
