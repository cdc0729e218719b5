"""Where a mirror lies: a folder or a bucket, reached through `deltalake`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow.fs
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from filelock import FileLock, Timeout

from sharing_server.config.values import is_url
from sharing_server.errors import ConfigError, FollowError

_MARKER = "_follow.lock"
_BUCKET_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss")


def mirror_location(text: str) -> Path | str:
    """Reads a mirror's location as a path or a bucket's URL, and refuses any other URL."""
    if not is_url(text):
        return Path(text)
    if not re.match(rf"({'|'.join(_BUCKET_SCHEMES)})://[\w.@-]+(/|$)", text):
        schemes = ", ".join(f"{scheme}://" for scheme in _BUCKET_SCHEMES)
        raise ConfigError(f"{text} is a URL, but a mirror lies in a folder or at {schemes}.")
    return text.rstrip("/")


def location_under(root: Path | str, *names: str) -> Path | str:
    """Joins names to a root. They come from a server, so any that leads out of it is refused."""
    for name in names:
        if name in ("", ".", "..", "_delta_log") or re.search(r"[/\\\x00-\x1f]", name):
            raise FollowError(f"{name!r} cannot be the name of a folder.")
    return root.joinpath(*names) if isinstance(root, Path) else "/".join([root, *map(quote, names)])


class MirrorStore:
    """The files and the log of one mirror. Credentials come from the cloud's usual variables."""

    def __init__(self, root: Path | str) -> None:
        self._folder = Path(os.path.expanduser(root)).absolute() if isinstance(root, Path) else None
        self.uri = str(self._folder or root)
        if re.search("%[0-9A-Fa-f]{2}", self.uri if self._folder else unquote(self.uri)):
            raise FollowError(f"deltalake cannot keep a table in {root}, for its percent sign.")
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        # Plain HTTP is used only with an endpoint that says so.
        self.options = {} if self._folder else {"allow_http": "true"}
        with self.reporting_failures():
            self.files = pyarrow.fs.PyFileSystem(DeltaStorageHandler(self.uri, self.options))

    def log(self) -> DeltaTable | None:
        """Opens the table as it is now, or gives None if there is none."""
        try:
            return DeltaTable(self.uri, storage_options=self.options)
        except TableNotFoundError:
            return None

    def is_empty_or_claimed(self) -> bool:
        names = [each.base_name for each in self.files.get_file_info(pyarrow.fs.FileSelector(""))]
        return not names or _MARKER in names

    def claim(self) -> None:
        """Marks the place as a mirror's, so that a first run that was killed can be repeated.

        A folder is locked too. A bucket cannot be, so there a commit fails if it has lost a race.
        """
        if self._folder is None:
            self.files.open_output_stream(_MARKER).close()
            return
        try:
            self._lock = FileLock(self._folder / _MARKER, preserve_lock_file=True).acquire(
                timeout=0
            )
        except Timeout:
            raise FollowError(f"Another process is keeping the mirror in {self.uri}.") from None

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Turns the errors of `deltalake` and of storage into a `FollowError`."""
        try:
            yield
        except CommitFailedError as error:
            cause = f"Another process may be keeping it too ({error})."
            raise FollowError(f"Cannot commit to the mirror in {self.uri}. {cause}") from None
        except (DeltaError, OSError) as error:
            raise FollowError(f"Cannot keep the mirror in {self.uri}: {error}") from None
