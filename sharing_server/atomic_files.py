"""Writes a file so that readers see the old one or the whole new one, even after a crash."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def drafted(path: Path, *, replace: bool = True, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Opens a temporary file, which takes a path's place once it has been written whole.

    Without `replace`, raises FileExistsError if another writer was first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".tmp")
    try:
        with open(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_atomically(path: Path, text: str, *, replace: bool = True, mode: int = 0o600) -> None:
    with drafted(path, replace=replace, mode=mode) as stream:
        stream.write(text.encode())
