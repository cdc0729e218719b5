"""What the calling client can read, and the response format that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from sharing_server.delta.configuration import DELETION_VECTORS
from sharing_server.errors import InvalidRequest
from sharing_server.scan.reader import Reader, Requirements

CAPABILITIES_HEADER = "delta-sharing-capabilities"
FILE_ID_HEADER = "fileidhash"
READ_ID_HEADER = "Read-Id"

_PYTHON_AGENT = "Delta-Sharing-Python/"
# The Python client announces less than its Delta kernel reads. A kernel too old for one of
# these fails on the table's protocol; it does not misread.
_PYTHON_ALSO_READS = {"timestampntz", "typewidening", "varianttype", "variantshredding-preview"}


class Format(StrEnum):
    """A response format of the protocol."""

    PARQUET = "parquet"
    DELTA = "delta"


_ADVICE = {
    Format.PARQUET: "the parquet response format cannot carry. Ask for the delta format: "
    'use_delta_format=True in Python, option("responseFormat", "delta") in Spark.',
    Format.DELTA: "this client does not list among its readerfeatures. "
    "Upgrade the client, or use one that does.",
}


@dataclass(frozen=True)
class Client:
    """What a Delta Sharing client says of itself in a request's headers."""

    formats: frozenset[Format] = frozenset({Format.PARQUET})
    features: frozenset[str] = frozenset()
    wants_end_stream: bool = False
    file_id_scheme: Format | None = None
    is_python: bool = False
    is_spark_stream: bool = False
    is_spark: bool = False
    can_poll: bool = False
    """Whether it takes a query id in place of an answer that is not ready."""
    wants_window_date: bool = False
    """Whether it asks for the date that a table's window goes by, which extends the protocol."""
    wants_urls: bool = True
    """Whether it will fetch files, and does not only compare ids. This too extends the protocol."""
    read_id: str = field(default="", repr=False, compare=False)
    """What it sends with all requests of one read, if it knows of that extension."""

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> Self:
        capabilities: dict[str, set[str]] = {}
        for capability in headers.get(CAPABILITIES_HEADER, "").lower().split(";"):
            key, _, values = capability.partition("=")
            capabilities[key.strip()] = {value.strip() for value in values.split(",")} - {""}

        asked = capabilities.get("responseformat") or {"parquet"}
        formats = frozenset(format for format in Format if format in asked)
        if not formats:
            raise InvalidRequest("The responseformat capability must list parquet or delta.")
        scheme = headers.get(FILE_ID_HEADER)
        if scheme is not None and scheme.lower() not in list(Format):
            raise InvalidRequest(f"The {FILE_ID_HEADER} header must be parquet or delta.")
        agent = headers.get("user-agent", "")
        is_python = agent.startswith(_PYTHON_AGENT)
        features = capabilities.get("readerfeatures", set())
        return cls(
            formats,
            frozenset(features | _PYTHON_ALSO_READS if is_python else features),
            wants_end_stream="true" in capabilities.get("includeendstreamaction", ()),
            file_id_scheme=Format(scheme.lower()) if scheme else None,
            is_python=is_python,
            is_spark_stream="SparkStructuredStreaming" in agent,
            is_spark="Spark" in agent,
            can_poll="true" in capabilities.get("asyncquery", ()),
            wants_window_date="true" in capabilities.get("includewindowdate", ()),
            wants_urls="false" not in capabilities.get("includeurls", ()),
            read_id=headers.get(READ_ID_HEADER, ""),
        )

    @property
    def reads_deletion_vectors(self) -> bool:
        return Format.DELTA in self.formats and DELETION_VECTORS.lower() in self.features

    @property
    def reader(self) -> Reader:
        """The client's abilities, as a scan takes them."""
        format = Format.DELTA if Format.DELTA in self.formats else Format.PARQUET
        features = self.features if format is Format.DELTA else None
        return _SharingReader(features, _ADVICE[format], self, misreads_far_times=self.is_python)

    def format_for(self, requirements: Requirements) -> Format:
        """Chooses the response format for files that this client is known to be able to read."""
        if requirements.features or Format.PARQUET not in self.formats:
            return Format.DELTA
        # Delta is the safer answer if the next commit may bring a deletion vector.
        may_need = requirements.may_get_deletion_vectors and self.reads_deletion_vectors
        return Format.DELTA if may_need else Format.PARQUET

    def id_algorithm(self, format: Format) -> str:
        """Names the hash for file ids.

        It is the reference server's, so that checkpoints survive a move.
        """
        return "sha256" if (self.file_id_scheme or format) is Format.DELTA else "md5"


@dataclass(frozen=True)
class _SharingReader(Reader):
    """A reader whose file ids depend on the response format."""

    client: Client = field(default_factory=Client)

    def id_algorithm(self, requirements: Requirements) -> str:
        return self.client.id_algorithm(self.client.format_for(requirements))
