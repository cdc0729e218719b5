"""What a client can read, and what a scan's files demand of it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum

from sharing_server.delta.configuration import DELETION_VECTORS, TableConfiguration
from sharing_server.errors import Unsupported


@dataclass(frozen=True)
class Requirements:
    """The reader features that it takes to read some files correctly."""

    configurations: Collection[TableConfiguration]
    has_deletion_vectors: bool = False

    @property
    def features(self) -> set[str]:
        """The features that a column or a file really uses; a protocol often lists more."""
        used = {DELETION_VECTORS} if self.has_deletion_vectors else set()
        return used.union(*(each.column_features for each in self.configurations))

    @property
    def may_get_deletion_vectors(self) -> bool:
        return any(each.may_have_deletion_vectors for each in self.configurations)


class UnreadableFeatures(Unsupported):
    """A reader lacks features that a table uses."""

    def __init__(self, features: Collection[str], advice: str) -> None:
        self.cause = f"This table uses {' and '.join(sorted(features))}"
        super().__init__(f"{self.cause}, which {advice}")


class Engine(Enum):
    """A kind of program that reads a plain table by its files' names, as it would from S3."""

    ICEBERG = "Iceberg readers"
    DELTA = "Delta readers of the S3 gateway"

    def reader(self, keys_issued_seconds: float) -> "Reader":
        features = {"timestampntz", "varianttype"} if self is Engine.DELTA else {"timestampntz"}
        advice = f"{self.value} cannot be given as it is. The provider must set simplifyTypes."
        return Reader(
            frozenset(features),
            advice,
            engine=self,
            keys_issued_seconds=keys_issued_seconds,
            misreads_far_times=True,
        )


@dataclass(frozen=True)
class Reader:
    """Who reads a scan's files. With the grant, it decides the versions and the copies."""

    features: frozenset[str] | None = None
    """The Delta reader features that it has, in lower case. None if it reads only plain Parquet."""
    advice: str = "this client cannot read."
    """The end of the refusal "This table uses FEATURE, which ..."."""
    is_the_server: bool = field(default=False, kw_only=True)
    """Whether this server reads the files itself, so that none of their bytes go out."""
    engine: Engine | None = field(default=None, kw_only=True)
    """The kind of engine that the client is, if any. One can be told of no feature or token."""
    keys_issued_seconds: float = field(default=math.inf, kw_only=True)
    """When an engine got the S3 keys that it signs with."""

    misreads_far_times: bool = field(default=False, kw_only=True)
    """Whether it gets INT96 and legacy-calendar times wrong, outside the years 1900 to 2261."""

    def has(self, feature: str) -> bool:
        return feature.lower() in (self.features or ())

    def lacks(self, requirements: Requirements) -> set[str]:
        """Gives the missing features, without which deleted rows or null columns would show."""

        def has_preview(feature: str) -> bool:
            protocols = (each.protocol for each in requirements.configurations)
            is_preview = all(feature not in protocol.reader_features for protocol in protocols)
            return is_preview and self.has(f"{feature}-preview")

        return {name for name in requirements.features if not (self.has(name) or has_preview(name))}

    def require(self, requirements: Requirements) -> None:
        if missing := self.lacks(requirements):
            raise UnreadableFeatures(missing, self.advice)

    def id_algorithm(self, requirements: Requirements) -> str:
        """Names the hash that makes a file's id of its path.

        Pages and limits go by the order of ids.
        """
        return "sha256"


OWN_READER = Reader(
    frozenset(
        {"deletionvectors", "columnmapping", "timestampntz", "typewidening", "varianttype"}
        | {"variantshredding", "variantshredding-preview", "geospatial", "timestampnanos"}
    ),
    is_the_server=True,
)
"""This server itself, which can read whatever it can serve."""
