"""One spelling for each file that a log names.

Writers escape paths differently and may give them as absolute URIs. A *key* is the path from the
table's root, percent-encoded in one fixed way. A file outside the root keeps its whole URL, and
since ':' is otherwise always escaped, "://" marks such a key as foreign.
"""

import re
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.errors import BrokenTable
from sharing_server.storage.location import Location
from sharing_server.text_columns import rewrite_unless

FOREIGN_MARK = "://"

IN_A_LOG = r"(?i)(^|/)_delta_log(/|$)"
"""A pattern for a key or name in a log folder, in any case, as some disks ignore that."""

_SEGMENT = r"[\w=~-][\w=~.-]*"
_ALREADY_A_KEY = rf"^{_SEGMENT}(/{_SEGMENT})*$"
_URI = re.compile(r"(file|[A-Za-z][A-Za-z0-9+.-]*(?=:/)):(?://([^/]*))?(/.*)", re.DOTALL)


def keys_of(paths: pa.Array, root: Location) -> pa.Array:
    """Gives the key of each path that a log names."""
    plain = pc.match_substring_regex(paths.view(pa.binary()), _ALREADY_A_KEY)
    return rewrite_unless(plain, paths, paths, lambda path: key_of(path, root))


def key_of(path: str, root: Location) -> str:
    """Gives the key of a path or URI that a log names."""
    if uri := _URI.fullmatch(path):
        scheme, bucket, rest = uri.groups("")
        on_this_machine = scheme == "file" and bucket == "localhost"
        target = Location.of(scheme, "" if on_this_machine else bucket, name_of(rest))
    elif path.startswith("/"):
        target = Location.of(root.scheme, root.bucket, name_of(path))
    else:
        target = root / name_of(path)
    if target != root and root.contains(target):
        return encode_name(target.path.removeprefix(root.prefix))
    return foreign_prefix(Location(target.scheme, target.bucket, "")) + encode_name(target.path)


def foreign_prefix(folder: Location) -> str:
    """Gives the prefix of the foreign keys of the files in a folder."""
    return f"{folder.scheme}{FOREIGN_MARK}{quote(folder.bucket)}/{encode_name(folder.prefix)}"


def encode_name(name: str) -> str:
    """Percent-encodes a file's name in the way that keys are."""
    # Partitioned paths are full of '='. Left alone, most paths are their own keys.
    return quote(name, safe="/=", errors="surrogateescape")


def name_of(key: str) -> str:
    """Decodes a key into the file's name in its store."""
    return unquote(key, errors="surrogateescape")


def require_outside_logs(folder: Location, name: str) -> None:
    """Refuses a file that is about to be read, if it is a symbolic link into the log."""
    if re.search(IN_A_LOG, (folder / name).resolved().path.removeprefix(folder.resolved().path)):
        raise named_in_a_log(name)


def named_in_a_log(key: str) -> BrokenTable:
    """Gives the error for a data file that lies in a log folder."""
    return BrokenTable(
        "This table's log names a file in a log folder as data. The provider must remove that "
        "file from the table.",
        detail=key,
    )
