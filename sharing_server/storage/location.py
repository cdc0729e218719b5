"""A place in a store, in one spelling, so that two places can be compared."""

import os
import posixpath
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from sharing_server.config.values import CATALOG, STORE_KINDS


@dataclass(frozen=True)
class Location:
    """A folder or file in a store, or a table's name in a catalog."""

    scheme: str
    bucket: str
    path: str
    """The path within the bucket, not percent-encoded, and without a slash at either end."""
    derivation: Hashable = field(default=None, kw_only=True)
    """How a table is derived from the place, if it is: a `format`, or a view's definition.

    It is no part of the location's text, and so a table keeps its log when it changes.
    """

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads an absolute path, or a URL whose path is taken literally."""
        if text.startswith("/"):
            return cls.of("file", "", text)
        scheme, _, rest = text.partition("://")
        bucket, _, path = rest.partition("/")
        return cls.of(scheme, bucket, path)

    @classmethod
    def of(cls, scheme: str, bucket: str, path: str) -> Self:
        """Builds a location from its parts, in the one spelling."""
        scheme = scheme.lower()
        match STORE_KINDS.get(scheme):
            case "s3":
                scheme = "s3"
            case "azure":  # An account's two hosts serve the same containers.
                scheme = "abfss" if "@" in bucket else "az"
                bucket = bucket.lower().replace(".blob.", ".dfs.")
                path = path.replace("\\", "/")  # As Azure reads it.
        return cls(scheme, bucket, posixpath.normpath(f"/{path}").strip("/"))

    def __str__(self) -> str:
        return f"/{self.path}" if self.is_local else f"{self.scheme}://{self.bucket}/{self.path}"

    def __truediv__(self, path: str) -> Self:
        return self.of(self.scheme, self.bucket, f"{self.path}/{path}")

    @property
    def is_local(self) -> bool:
        return self.scheme == "file"

    @property
    def is_in_catalog(self) -> bool:
        """Whether this is a name in a catalog, and not a place in a store.

        If so, the bucket names a catalog server, and the path is a dotted name.
        """
        return self.scheme == CATALOG

    @property
    def name(self) -> str:
        """The last name in the path, or the bucket's name if the path is empty."""
        if self.is_in_catalog:
            return self.path.rpartition(".")[2] or self.bucket
        return posixpath.basename(self.path) or self.bucket.partition("@")[0]

    @property
    def prefix(self) -> str:
        """The text that the path of everything inside this location starts with."""
        return f"{self.path}/" if self.path else ""

    def resolved(self) -> Self:
        """Gives the location with symbolic links followed."""
        if not self.is_local or "\0" in self.path:
            return self
        return replace(self, path=self.parse(os.path.realpath(str(self))).path)

    def ancestors(self) -> Iterator["Location"]:
        """Yields every location that contains this one, itself included."""
        names = self.path.split("/") if self.path else []
        for depth in range(len(names) + 1):
            yield Location(self.scheme, self.bucket, "/".join(names[:depth]))

    def contains(self, other: "Location") -> bool:
        """Whether another lies inside it, by whole segments: `a` does not contain `a_private`."""
        same_bucket = (self.scheme, self.bucket) == (other.scheme, other.bucket)
        return same_bucket and other.prefix.startswith(self.prefix)
