"""What a table's settings let a recipient see."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import lru_cache
from typing import Self
from uuid import NAMESPACE_URL, uuid5

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.config.column_releases import BEFORE_ANY_VERSION
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import PROPERTY, duration_text, property_named_by
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.errors import Forbidden, InvalidRequest
from sharing_server.policy.column_changes import ColumnChanges
from sharing_server.policy.masks import Masks
from sharing_server.policy.partition_filter import PartitionFilter
from sharing_server.policy.redaction import Redaction
from sharing_server.policy.row_filter import RowFilter
from sharing_server.policy.window import Window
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
    window: Window | None = None
    history_window: timedelta | None = None
    withholds_the_past: bool = False
    """Whether the files that hold a deleted row or a dropped column go out as copies."""

    @classmethod
    def bind(cls, options: TableOptions, properties: Properties, hash_key: bytes = b"") -> Self:
        """Fills a recipient's properties, and its key for hashes, into a table's options."""
        allowed = {
            column: _filled_in(texts, properties)
            for column, texts in options.partition_filter.items()
        }
        return cls(
            options.shares_history,
            options.start_version,
            tuple(map(Location.parse, options.auxiliary_locations)),
            PartitionFilter.of(allowed, options.renames),
            _redaction(options, lambda name: property_values(name, properties), hash_key),
            _window(options),
            options.history_window if options.shares_history else None,
            options.withholds_the_past,
        )

    @property
    def fingerprint(self) -> str:
        """A text of all that decides which rows a version shows; empty if it shows them all.

        Recipients' checkpoints hold ids that follow from this text, so its form never changes.
        """
        return _fingerprint(self.partition_filter, self.redaction, self.window)

    @property
    def column_changes(self) -> ColumnChanges:
        return self.redaction.changes

    def on(self, today: date, configuration: TableConfiguration) -> Self:
        """Gives the policy for one day and version, to scan with. Ids do not follow from this one.

        A window stays one on a partition column. On any other, it becomes part of the row filter.
        """
        if self.window is None:
            return self
        window = replace(self.window, today=today)
        if window.column_in(configuration) in configuration.partition_columns:
            return replace(self, window=window)
        redaction = self.redaction.with_condition(window.sql(configuration))
        return replace(self, window=None, redaction=redaction)

    @property
    def limits_partitions(self) -> bool:
        return bool(self.partition_filter or self.window)

    def partition_mask(
        self, batch: FileBatch, configuration: TableConfiguration
    ) -> pa.Array | None:
        """Marks the files that are in the recipient's partitions. None for all."""
        allowed = self.partition_filter.mask(batch, configuration)
        if self.window is None:
            return allowed
        recent = self.window.mask(batch, configuration)
        return recent if allowed is None else pc.and_(allowed, recent)

    def table_id(self, logged_id: str) -> str:
        """Gives the table id to tell the recipient. It changes with the visible rows.

        Stream offsets count files, so a stream must fail if it is resumed on another part of the
        table.
        """
        fingerprint = self.fingerprint
        return _table_id(logged_id, fingerprint) if fingerprint else logged_id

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
        if self.window:
            self.window.column_in(configuration)

    def require_version(self, version: int) -> None:
        if version >= (start := self.start_version):
            return
        if self.history_window is None:
            raise InvalidRequest(
                f"This table is shared from version {start} on. Ask for version {start} or later."
            )
        raise InvalidRequest(
            f"This table's history is shared for {duration_text(self.history_window)}. The "
            f"earliest usable version is {start}: read it or a later one as a snapshot, and ask "
            "for the changes after that."
        )


def unrestricted(options: TableOptions) -> Policy:
    """Gives a table's policy without its filters and hidden columns, for the operator's checks."""
    kept = ("history_shared", "cdf_enabled", "start_version", "auxiliary_locations")
    keys = {key: getattr(options, key) for key in kept} | {"purge_deleted_rows": False}
    return Policy.bind(TableOptions().model_copy(update=keys), {})


def for_nobody(options: TableOptions) -> Policy:
    """Gives a table's policy with every property null, for the operator's own checks."""
    literals = {
        column: _literals_and_properties(texts)[0]
        for column, texts in options.partition_filter.items()
    }
    return replace(
        unrestricted(options),
        partition_filter=PartitionFilter.of(literals, options.renames),
        redaction=_redaction(options, lambda name: (), hash_key=b"nobody's"),
        window=_window(options),
    )


def require_fitting(options: TableOptions, configuration: TableConfiguration) -> None:
    """Checks as much of a table's policy as can be checked without a recipient."""
    policy = for_nobody(options)
    policy.require_readable(policy.start_version, configuration)
    policy.redaction.shown_names(configuration, configuration)
    for redaction in dict.fromkeys((policy.redaction, policy.redaction.with_all_releases())):
        redaction.hidden_paths(configuration, configuration)
        redaction.masks_by_column(configuration, configuration)
    policy.redaction.row_test(configuration, configuration)


def property_values(name: str, properties: Properties) -> Sequence[str]:
    if not (values := properties.get(name)):
        raise Forbidden(
            f'Your part of this table depends on the property "{name}", which you lack. '
            "Ask the provider to set it."
        )
    return values


@lru_cache(maxsize=1024)
def _fingerprint(partitions: PartitionFilter, redaction: Redaction, window: Window | None) -> str:
    parts: dict[str, object] = {}
    if partitions:
        parts["partitionFilter"] = partitions.fingerprint
    parts |= redaction.fingerprint
    if window:
        parts["window"] = [window.renames.shown(window.column), window.days]
    return json.dumps(parts) if parts else ""


@lru_cache(maxsize=1024)
def _table_id(logged_id: str, fingerprint: str) -> str:
    return str(uuid5(NAMESPACE_URL, json.dumps([logged_id, fingerprint])))


def _redaction(
    options: TableOptions, values_of: Callable[[str], Sequence[str]], hash_key: bytes
) -> Redaction:
    """Builds the options' redaction, with everything sorted, since ids follow from it."""
    filter = None
    if sql := options.row_filter:
        names = sorted(set(PROPERTY.findall(sql)))
        filter = RowFilter(sql, tuple((name, ValueList.of(values_of(name))) for name in names))
    if options.hashes and not hash_key:
        raise ValueError("the mask hash needs a key")
    purges = bool(options.purge_deleted_rows)
    if options.columns_since or options.rename_columns:
        key = hash_key if options.hashes else b""
        changes = ColumnChanges(options.column_keys, options.renames, key)
        return Redaction(row_filter=filter, purges=purges, changes=changes).at(BEFORE_ANY_VERSION)
    hidden, listed = (
        ValueList.of(map(str.lower, names))
        for names in (options.hide_columns, options.columns or ())
    )
    masked = tuple(sorted((name.lower(), mask) for name, mask in options.mask_columns.items()))
    masks = Masks(masked, hash_key if options.hashes else b"")
    return Redaction(hidden, filter, purges, listed, masks)


def _window(options: TableOptions) -> Window | None:
    if not (window := options.window):
        return None
    renames = options.renames
    return Window(renames.current(window.column), window.last.days, renames=renames)


def _filled_in(texts: tuple[str, ...], properties: Properties) -> list[str]:
    """Gives a column's allowed values, with a recipient's own in the place of each property."""
    literals, names = _literals_and_properties(texts)
    values = [*literals]
    for name in names:
        values += property_values(name, properties)
    return values


@lru_cache(maxsize=1024)
def _literals_and_properties(texts: tuple[str, ...]) -> tuple[Sequence[str], Sequence[str]]:
    names = [property_named_by(text) for text in texts]
    literals = [text for text, name in zip(texts, names, strict=True) if name is None]
    return literals, [*filter(None, names)]
