"""Random secrets, and the private files that keep them across restarts."""

import secrets
from base64 import urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sharing_server.atomic_files import write_atomically


def new_secret() -> str:
    """Makes a random secret."""
    return secret_from(secrets.token_bytes(32))


def secret_from(key: bytes, prefix: str = "dss1") -> str:
    """Makes a secret of bytes that nobody can guess.

    Its prefix is the format's version, and lets scanners recognise a leak.
    """
    return f"{prefix}_{urlsafe_b64encode(key).decode().rstrip('=')}"


def secret_hash(secret: str) -> str:
    """Gives the hash that is stored of a secret. Secrets are random, so salt would add nothing."""
    return sha256(secret.encode(errors="surrogateescape")).hexdigest()


def kept_secret(path: Path) -> str:
    """Reads a secret, making it on first use. Processes that race all get the same one."""
    if not path.exists():
        with suppress(FileExistsError):
            write_atomically(path, new_secret() + "\n", replace=False)
    return path.read_text(encoding="utf-8-sig").strip()
