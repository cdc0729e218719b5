"""What a table's settings let a recipient see."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from uuid import NAMESPACE_URL, uuid5

from sharing_server.config.shares import TableOptions
from sharing_server.config.values import PROPERTY, property_named_by
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.errors import Forbidden, InvalidRequest
from sharing_server.policy.partition_filter import PartitionFilter
from sharing_server.policy.redaction import Redaction
from sharing_server.policy.row_filter import RowFilter
from sharing_server.storage.location import Location

Properties = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Policy:
    """A table's restrictions, with one recipient's properties filled in."""

    history_shared: bool = False
    start_version: int = 0
    auxiliary_locations: tuple[Location, ...] = ()
    partition_filter: PartitionFilter = field(default_factory=PartitionFilter)
    redaction: Redaction = field(default_factory=Redaction)

    @classmethod
    def bind(cls, options: TableOptions, properties: Properties) -> Self:
        """Fills a recipient's properties into a table's options."""
        allowed = {
            column: [value for text in texts for value in _values_of(text, properties)]
            for column, texts in options.partition_filter.items()
        }
        return cls(
            options.shares_history,
            options.start_version,
            tuple(map(Location.parse, options.auxiliary_locations)),
            PartitionFilter.of(allowed),
            _redaction(options, lambda name: property_values(name, properties)),
        )

    @property
    def fingerprint(self) -> str:
        """All that decides which rows a version shows; empty if it shows them all.

        Recipients' checkpoints hold ids that follow from this text, so its form never changes.
        """
        parts: dict[str, object] = (
            {"partitionFilter": dict(self.partition_filter.allowed)}
            if self.partition_filter
            else {}
        )
        parts |= self.redaction.fingerprint
        return json.dumps(parts) if parts else ""

    def table_id(self, logged_id: str) -> str:
        """The table id to tell the recipient. It changes with the visible rows.

        Stream offsets count files, so a stream must fail if it is resumed on another part of the
        table.
        """
        fingerprint = self.fingerprint
        return (
            str(uuid5(NAMESPACE_URL, json.dumps([logged_id, fingerprint])))
            if fingerprint
            else logged_id
        )

    def require_history(self) -> None:
        if not self.history_shared:
            raise InvalidRequest(
                "This table's history is not shared, so it cannot be read by version or "
                "timestamp, streamed, or asked for changes. Read its latest version, or ask the "
                "provider to set historyShared."
            )

    def require_readable(self, version: int, configuration: TableConfiguration) -> None:
        self.require_version(version)
        if self.partition_filter:
            self.partition_filter.require_applicable(configuration)

    def require_version(self, version: int) -> None:
        if version < self.start_version:
            raise InvalidRequest(
                f"This table is shared from version {self.start_version} on. "
                f"Ask for version {self.start_version} or later."
            )


def unrestricted(options: TableOptions) -> Policy:
    """A table's policy without its filters and hidden columns, for the operator's own checks."""
    lifted: dict[str, object] = {"partition_filter": {}, "hide_columns": (), "row_filter": None}
    return Policy.bind(options.model_copy(update=lifted | {"purge_deleted_rows": False}), {})


def require_fitting(options: TableOptions, configuration: TableConfiguration) -> None:
    """Checks as much of a table's policy as can be checked without a recipient."""
    literals = {
        column: [text for text in texts if not property_named_by(text)]
        for column, texts in options.partition_filter.items()
    }
    PartitionFilter.of(literals).require_applicable(configuration)
    redaction = redaction_for_nobody(options)
    redaction.hidden_paths(configuration, configuration)
    redaction.row_test(configuration, configuration)


def redaction_for_nobody(options: TableOptions) -> Redaction:
    """A table's redaction with every property null, for the operator's own checks."""
    return _redaction(options, lambda name: ())


def property_values(name: str, properties: Properties) -> Sequence[str]:
    if not (values := properties.get(name)):
        raise Forbidden(
            f'Your part of this table depends on the property "{name}", which you lack. '
            "Ask the provider to set it."
        )
    return values


def _redaction(options: TableOptions, values_of: Callable[[str], Sequence[str]]) -> Redaction:
    """The options' redaction, with everything sorted, since ids follow from it."""
    filter = None
    if sql := options.row_filter:
        names = sorted(set(PROPERTY.findall(sql)))
        filter = RowFilter(sql, tuple((name, tuple(sorted({*values_of(name)}))) for name in names))
    hidden = tuple(sorted({name.lower() for name in options.hide_columns}))
    return Redaction(hidden, filter, options.purge_deleted_rows)


def _values_of(text: str, properties: Properties) -> Sequence[str]:
    name = property_named_by(text)
    return [text] if name is None else property_values(name, properties)
