"""Says in a file URL which scan a copy is of, so that any replica can make the very same file.

That is needed where each replica keeps its own copies, and when one has been evicted.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

import orjson

from sharing_server.scan.copy_sources import CopySource
from sharing_server.scan.plain_source import PlainSource
from sharing_server.scan.sources import Source


class Commits(NamedTuple):
    """The part of a recipe that only a range has."""

    last: int
    change_feed: bool
    schema_version: int | None
    """The version whose schema the whole range is read under, if there is one."""


class Recipe(NamedTuple):
    """The facts about a scan that, with a grant, decide the bytes of its copies."""

    version: int
    commits: Commits | None
    today: str | None
    simplified: list[str] | None
    """The types that are replaced by simpler ones, as in `PlainSource`. None for trimmed copies."""
    avoids_far_times: bool = False

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        """Reads a recipe that a signature has shown to be this server's."""
        version, commits, *rest = orjson.loads(urlsafe_b64decode(text + "=="))
        return cls(version, Commits(*commits) if commits else None, *rest)


def recipe_of(
    source: Source, version: int, commits: Commits | None = None, today: str | None = None
) -> str:
    """Encodes a scan's recipe for its URLs.

    It is "" where there are no copies, or all replicas have the same.
    """
    if not isinstance(source, CopySource) or source.table.settings.rewrite_location:
        return ""
    simplified = sorted(source.simplified) if isinstance(source, PlainSource) else None
    values = [
        version,
        list(commits) if commits else None,
        today,
        simplified,
        source.avoids_far_times,
    ]
    return urlsafe_b64encode(orjson.dumps(values)).decode().rstrip("=")
