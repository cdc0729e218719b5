"""ETags, with which two admins who edit one object do not overwrite each other."""

from dataclasses import dataclass
from hashlib import sha256

import orjson

from sharing_server.errors import PreconditionFailed


def etag_of(*content: object) -> str:
    """Gives the quoted ETag of some JSON values, which is the same on every replica."""
    return f'"{sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]}"'


@dataclass(frozen=True)
class Precondition:
    """The values of `If-Match` and `If-None-Match`."""

    match: str | None = None
    none_match: str | None = None

    def require(self, subject: str, etag: str | None) -> None:
        """Refuses an object that fails the precondition. `etag` is None if it does not exist."""
        if self.match is not None and not _is_among(etag, self.match):
            fate = "changed" if etag else "been deleted"
            raise PreconditionFailed(f"{subject} has {fate} since you read it. Read it again.")
        if self.none_match is not None and _is_among(etag, self.none_match):
            raise PreconditionFailed(f"{subject} exists already.")


ALWAYS = Precondition()
IF_NEW = Precondition(none_match="*")


def _is_among(etag: str | None, listed: str) -> bool:
    """Whether a header lists an ETag, be it weak or unquoted.

    A proxy that compresses a reply marks its ETag as weak, and people leave the quotes off.
    """
    tags = (tag.strip().removeprefix("W/").strip('"') for tag in listed.split(","))
    return etag is not None and any(tag in ("*", etag.strip('"')) for tag in tags)
