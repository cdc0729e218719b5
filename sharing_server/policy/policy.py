"""What a table's settings let a recipient see."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from uuid import NAMESPACE_URL, uuid5

from sharing_server.config.shares import TableOptions
from sharing_server.config.values import PROPERTY, property_named_by
from sharing_server.delta.definition import Definition
from sharing_server.errors import Forbidden, InvalidRequest
from sharing_server.policy.redaction import Redaction
from sharing_server.policy.row_filter import RowFilter
from sharing_server.policy.slices import Slice
from sharing_server.storage.location import Location

Properties = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Policy:
    history_shared: bool = False
    start_version: int = 0
    auxiliary_locations: tuple[Location, ...] = ()
    slice: Slice = field(default_factory=Slice)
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
            Slice.of(allowed),
            _redaction(options, lambda name: property_values(name, properties)),
        )

    @property
    def view(self) -> str:
        """All that decides which rows a version shows; empty if it shows them all.

        Recipients' checkpoints hold ids that follow from this text, so its form never changes.
        """
        parts: dict[str, object] = (
            {"partitionFilter": dict(self.slice.allowed)} if self.slice else {}
        )
        parts |= self.redaction.view
        return json.dumps(parts) if parts else ""

    def table_id(self, logged_id: str) -> str:
        """Stream offsets count files, so a stream must fail if it is resumed on another view."""
        view = self.view
        return str(uuid5(NAMESPACE_URL, json.dumps([logged_id, view]))) if view else logged_id

    def require_history(self) -> None:
        if not self.history_shared:
            raise InvalidRequest(
                "This table's history is not shared, so it cannot be read by version or "
                "timestamp, streamed, or asked for changes. Read its latest version, or ask the "
                "provider to set historyShared."
            )

    def require_readable(self, version: int, definition: Definition) -> None:
        self.require_version(version)
        if self.slice:
            self.slice.require_applicable(definition)

    def require_version(self, version: int) -> None:
        if version < self.start_version:
            raise InvalidRequest(
                f"This table is shared from version {self.start_version} on. "
                f"Ask for version {self.start_version} or later."
            )


def unrestricted(options: TableOptions) -> Policy:
    """For the operator's own checks."""
    lifted: dict[str, object] = {"partition_filter": {}, "hide_columns": (), "row_filter": None}
    return Policy.bind(options.model_copy(update=lifted | {"purge_deleted_rows": False}), {})


def require_fitting(options: TableOptions, definition: Definition) -> None:
    """Checks as much of a table's policy as can be checked without a recipient."""
    literals = {
        column: [text for text in texts if not property_named_by(text)]
        for column, texts in options.partition_filter.items()
    }
    Slice.of(literals).require_applicable(definition)
    redaction = redaction_for_nobody(options)
    redaction.hidden_paths(definition, definition)
    redaction.row_test(definition, definition)


def redaction_for_nobody(options: TableOptions) -> Redaction:
    """For the operator's own checks: every property is null."""
    return _redaction(options, lambda name: ())


def property_values(name: str, properties: Properties) -> Sequence[str]:
    if not (values := properties.get(name)):
        raise Forbidden(
            f'Your part of this table depends on the property "{name}", which you lack. '
            "Ask the provider to set it."
        )
    return values


def _redaction(options: TableOptions, values_of: Callable[[str], Sequence[str]]) -> Redaction:
    """In one order, since ids follow from it."""
    filter = None
    if sql := options.row_filter:
        names = sorted(set(PROPERTY.findall(sql)))
        filter = RowFilter(sql, tuple((name, tuple(sorted({*values_of(name)}))) for name in names))
    hidden = tuple(sorted({name.lower() for name in options.hide_columns}))
    return Redaction(hidden, filter, options.purge_deleted_rows)


def _values_of(text: str, properties: Properties) -> Sequence[str]:
    name = property_named_by(text)
    return [text] if name is None else property_values(name, properties)
