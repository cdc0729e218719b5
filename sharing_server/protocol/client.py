"""What the calling client can read, and the response format that follows from it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from sharing_server.delta.definition import DELETION_VECTORS, Definition
from sharing_server.errors import InvalidRequest, Unsupported

CAPABILITIES_HEADER = "delta-sharing-capabilities"
FILE_ID_HEADER = "fileidhash"

_PYTHON_AGENT = "Delta-Sharing-Python/"
# The Python client announces less than its Delta kernel reads. A kernel too old for one of
# these fails on the table's protocol; it does not misread.
_PYTHON_ALSO_READS = {"timestampntz", "typewidening", "varianttype", "variantshredding-preview"}


class Format(StrEnum):
    PARQUET = "parquet"
    DELTA = "delta"


@dataclass(frozen=True)
class Client:
    formats: frozenset[Format] = frozenset({Format.PARQUET})
    features: frozenset[str] = frozenset()
    wants_end_stream: bool = False
    file_id_scheme: Format | None = None
    is_python: bool = False
    is_spark_stream: bool = False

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
        )

    @property
    def reads_deletion_vectors(self) -> bool:
        return Format.DELTA in self.formats and DELETION_VECTORS.lower() in self.features

    def id_algorithm(self, format: Format) -> str:
        """The reference server's choice, so that stream checkpoints survive a move from it."""
        return "sha256" if (self.file_id_scheme or format) is Format.DELTA else "md5"

    def choose_format(self, definitions: Collection[Definition], has_vectors: bool) -> Format:
        """Refuses a client that would get deleted rows or null columns from these versions."""
        needed = {DELETION_VECTORS} if has_vectors else set()
        needed.update(*(definition.column_features for definition in definitions))
        if not needed and Format.PARQUET in self.formats:
            # Delta is the safer answer if the next commit may bring a deletion vector.
            may_need = any(definition.may_have_deletion_vectors for definition in definitions)
            return Format.DELTA if may_need and self.reads_deletion_vectors else Format.PARQUET
        if Format.DELTA not in self.formats:
            raise Unsupported(
                f"This table uses {_listed(needed)}, which the parquet response format cannot "
                "carry. Ask for the delta format: use_delta_format=True in Python, "
                'option("responseFormat", "delta") in Spark.'
            )
        if missing := {feature for feature in needed if not self._reads(feature, definitions)}:
            raise Unsupported(
                f"This table uses {_listed(missing)}, which this client does not list among its "
                "readerfeatures. Upgrade the client, or use one that does."
            )
        return Format.DELTA

    def _reads(self, feature: str, definitions: Collection[Definition]) -> bool:
        as_preview = all(feature not in each.protocol.reader_features for each in definitions)
        name = feature.lower()
        return name in self.features or (as_preview and f"{name}-preview" in self.features)


def _listed(features: set[str]) -> str:
    return " and ".join(sorted(features))
