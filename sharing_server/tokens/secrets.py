"""Random secrets, and the private files that keep them across restarts."""

import os
import secrets
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path


def new_secret() -> str:
    """The prefix is the format's version, and lets secret scanners recognise a leak."""
    return f"dss1_{secrets.token_urlsafe(32)}"


def secret_hash(secret: str) -> str:
    """Secrets are random, so a slow or salted hash would add nothing."""
    return sha256(secret.encode(errors="surrogateescape")).hexdigest()


def kept_secret(path: Path) -> str:
    """Reads a secret, making it on first use. Processes that race all get the same one."""
    if not path.exists():
        with suppress(FileExistsError):
            write_atomically(path, new_secret() + "\n", replace=False)
    return path.read_text(encoding="utf-8-sig").strip()


def write_atomically(path: Path, text: str, *, replace: bool = True, mode: int = 0o600) -> None:
    """Readers see the old file or the whole new one, even after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".tmp")
    try:
        with open(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
