"""What a version of a table looks like in plain copies, under one redaction."""

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

from sharing_server.delta.configuration import TIMESTAMP_NTZ, VARIANT, TableConfiguration
from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import MASK_ID, Column, Schema
from sharing_server.delta.schema.field_edits import with_metadata, with_names
from sharing_server.delta.schema.values import FLOATS, TIMESTAMPS
from sharing_server.memos import memoized
from sharing_server.policy.column_names import PhysicalPath
from sharing_server.policy.filter_predicate import predicate_of
from sharing_server.policy.redaction import Redaction
from sharing_server.policy.refusal import inapplicable
from sharing_server.policy.slicing import Slicing
from sharing_server.rewrite.pack_spec import PackSpec
from sharing_server.rewrite.presentation import Presentation
from sharing_server.rewrite.shown_schema import bare, edited, under_physical_names

FEATURE_OF_TYPE = {"timestamp_ntz": TIMESTAMP_NTZ, "variant": VARIANT}
WIDE_PARTITIONS = "wide partitions"
"""The simplified type for decimal partition columns of over 18 digits, which go into the files."""
FLOAT_PARTITIONS = "float partitions"
"""The simplified type for floating-point partition columns, which go into the files too."""


class CopySpec:
    """The columns, masks, row filter and metadata of one version's copies."""

    keeps_layout = False
    """Whether a copy stands among originals, under the table's own protocol and metadata."""
    keeps_vectors = False
    """Whether a file with a deletion vector may go out as it is."""

    def __init__(
        self,
        source: TableConfiguration,
        latest: TableConfiguration,
        redaction: Redaction,
        simplified: frozenset[str] = frozenset(),
    ) -> None:
        """Works out what the copies hold.

        `simplified` has the types that the reader lacks, and is to get simpler ones for.
        """
        self._arguments = source, latest, redaction, simplified
        self.source = source
        self.row_test = redaction.row_test(source, latest)
        self.row_filter = redaction.filter_in(source, latest)
        """The row filter, with the names that its columns bear in this version."""
        self.row_predicate = predicate_of(self.row_filter) if self.row_filter else None
        hidden = redaction.hidden_paths(source, latest)
        self.visible = visible = _without(source, hidden)
        """The source's columns that are not hidden, in their own types and under its names."""
        unchanged = redaction.without_changes()
        first = (
            self if unchanged == redaction else copy_spec_for(source, latest, unchanged, simplified)
        )
        released = _paths_in(visible) - _paths_in(first.visible)
        self.just_released = set[PhysicalPath]()
        """The columns that are null in the rows of a change file from before its commit."""
        if before := redaction.before_commit:
            earlier = _without(source, before.hidden_paths(source, latest))
            self.just_released = _paths_in(visible) - _paths_in(earlier)
        self.partitions = [c for c in source.partition_columns if c.physical_path not in hidden]
        moved = [c for c in self.partitions if WIDE_PARTITIONS in simplified and _is_wide(c)]
        if FLOAT_PARTITIONS in simplified:
            moved += [column for column in self.partitions if column.type in FLOATS]
        # To a stream, a column can be added, but a partition column cannot.
        added = [c for c in self.partitions if c.physical_path in released and c not in moved]
        moved += added
        self.partitions = [column for column in self.partitions if column not in moved]
        self.columns = [c for c in visible.columns if c not in self.partitions and c.type != "void"]
        """The columns that are read for a copy."""
        if not self.columns:
            key = "columns" if redaction.listed_columns else "hideColumns"
            raise inapplicable(f"{key}: no column is left but partition columns")
        masks = {c.physical_path: m for c, m in redaction.masks_by_column(source, latest).items()}
        names = redaction.shown_names(source, latest)
        self.presentation = shown = Presentation(
            visible,
            source.mapped,
            masks,
            redaction.masks.key,
            simplified,
            names=names,
            released=released,
        )

        is_reshaped = bool(shown.altered or shown.names or added or self.just_released)
        self.is_lossy = bool(hidden or self.row_test or redaction.listed_columns or shown.altered)
        self.hides_values = bool(hidden or shown.masks)
        """Whether columns are hidden or masked, so that an update may change nothing shown."""
        self.may_leave_originals = not (self.is_lossy or is_reshaped or source.maps_by_id) and any(
            column.name == column.physical_name for column in self.columns
        )
        # Readers pass over a dropped column, but take a struct whole, dropped fields and all.
        may_hide_fields = source.mapped and "struct" in visible.types
        differs_from_schema = (source.maps_by_id or may_hide_fields) or any(
            column.widened or column.name != column.physical_name for column in visible.walk()
        )
        self.is_for_every_file = bool(redaction or moved) or is_reshaped or differs_from_schema
        """Whether every file needs a copy. Otherwise only a deletion vector calls for one."""
        is_as_logged = not (self.is_for_every_file or source.mapped)
        text = source.schema.text if is_as_logged else _shown_text(shown, released, redaction)
        partitions = [*map(shown.shown, self.partitions)]
        self.configuration = _plain_configuration(source, text, shown.schema, partitions)

        self._moved, self._names = moved, names
        shapes, alterations = self._shapes(), self._alterations(redaction.masks.key_id)
        # Stream offsets rest on the ids that follow from this, so its form never changes.
        self.digest = _digest(source.id, shapes, redaction.fingerprint, *alterations)
        self.content_digest = _digest(source.id, shapes[0], *alterations)
        """A digest that is equal for specs that copy the same rows alike, whatever the filter."""
        self.ordered_as: CopySpec | None = None if first.digest == self.digest else first
        """The spec from before any column was released or renamed, if its copies differ.

        These take their places in the order of ids, so no stream's offset comes to mean another.
        """

    @cached_property
    def pack(self) -> PackSpec | None:
        """The packs that these copies are slices of. None unless the filter keeps one slice."""
        redaction = self._arguments[2]
        filter = self.row_filter
        if not (filter and self.row_test and (slicing := Slicing.of(filter, self.row_test))):
            return None
        if any(len(values) > 1 for _, values in filter.properties):
            return None
        digest = _digest("pack", self.source.id, self._shapes(), filter.sql, *self._alterations(""))
        return PackSpec(slicing, digest, "hash" in self.presentation.masks.values(), redaction)

    def stored_id(self, id: str) -> str:
        """Gives the id under which the copy with a file id or a content id is stored.

        Under the id itself may lie a copy from an earlier release, whose footer hides NaN, or whose
        old times are wrong. So copies of such columns have other ids, and are made again.
        """
        is_made_again = not self.visible.types.isdisjoint(FLOATS | TIMESTAMPS)
        return sha256(f"{id}\nsecond edition".encode()).hexdigest() if is_made_again else id

    @property
    def _read(self) -> tuple[Sequence[Column], Sequence[Column]]:
        """The columns that are shown, and those that the filter tests."""
        return self.visible.columns, self.row_test.inputs if self.row_test else ()

    def _shapes(self) -> list[list[Any]]:
        return [[*map(_shape, columns)] for columns in self._read]

    def _alterations(self, key_id: str) -> list[object]:
        """Lists all else that decides a copy's bytes, under a key for hashes."""
        shown, simplified = self.presentation, self._arguments[3]
        found: list[object] = [[p, shown.masks.get(p), key_id] for p in sorted(shown.altered)]
        if simplified_here := sorted(simplified & self.visible.types):
            found.append(simplified_here)
        found += [column.physical_path for column in self._moved]
        read = {part.physical_path for each in self._read for c in each for part in c.walk()}
        found += [["renamed", p, self._names[p]] for p in sorted(read.intersection(self._names))]
        return found + [["just released", path] for path in sorted(self.just_released)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Has another process build the spec anew, since a row test cannot be pickled."""
        return CopySpec, self._arguments

    @cached_property
    def unaltered(self) -> TableConfiguration:
        """The source's configuration, with only those columns that are shown as they are.

        A recipient's hints may be held against the source's files under this.
        """
        shown, is_mapped = self.presentation, self.source.mapped
        # Without column mapping, the source's statistics have a renamed column under another name.
        altered = shown.altered if is_mapped else shown.altered.union(shown.names)
        struct = edited(self.visible, dict.fromkeys(altered))
        if shown.names:
            struct = with_names(struct, Schema(json.dumps(struct), is_mapped), shown.names)
        partitions = (c for c in self.partitions if c.physical_path not in altered)
        metadata = {
            **self.source.metadata,
            "schemaString": json.dumps(struct),
            "partitionColumns": [shown.shown(column).name for column in partitions],
        }
        return TableConfiguration(self.source.protocol_action, metadata, version=0)


class TrimSpec(CopySpec):
    """Copies that differ from their originals only by deleted rows and dropped columns.

    They keep physical names and field ids, so recipients' streams see the same table as before.
    """

    keeps_layout = True

    def __init__(self, logged: TableConfiguration, keeps_vectors: bool = False) -> None:
        metadata = {
            **logged.metadata,
            "schemaString": json.dumps(under_physical_names(logged.schema)),
            "partitionColumns": list(logged.partition_keys),
        }
        physical = TableConfiguration(logged.protocol_action, metadata, version=0)
        super().__init__(physical, physical, Redaction())
        self._logged, self.keeps_vectors = logged, keeps_vectors
        self.is_for_every_file = self.may_leave_originals = False
        field_ids = [column.field_id for column in physical.schema.walk()]
        self.digest = self.content_digest = _digest("trimmed", self.digest, field_ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return TrimSpec, (self._logged, self.keeps_vectors)


copy_spec_for = memoized(CopySpec)
trim_spec_for = memoized(TrimSpec)


def _without(source: TableConfiguration, hidden: Collection[PhysicalPath]) -> Schema:
    return Schema(json.dumps(edited(source.schema, dict.fromkeys(hidden))), source.mapped)


def _paths_in(schema: Schema) -> set[PhysicalPath]:
    return {column.physical_path for column in schema.walk()}


def _shown_text(
    shown: Presentation, released: Collection[PhysicalPath], redaction: Redaction
) -> str:
    """Gives the `schemaString` of copies.

    A released column's mask is no part of the table's id, so the column tells when that changes.
    """
    marks, struct = {}, bare(shown.struct)
    for column in shown.visible.walk() if released else ():
        if column.physical_path in released and (mask := shown.masks.get(column.physical_path)):
            key_id = redaction.masks.key_id if mask == "hash" else ""
            marks[shown.shown(column).physical_path] = {MASK_ID: _digest(mask, key_id)[:16]}
    return json.dumps(with_metadata(struct, shown.schema, marks) if marks else struct)


def _plain_configuration(
    source: TableConfiguration, text: str, visible: Schema, partitions: Sequence[Column]
) -> TableConfiguration:
    protocol: dict[str, Any] = {"minReaderVersion": 1, "minWriterVersion": 4}
    if features := [name for type, name in FEATURE_OF_TYPE.items() if type in visible.types]:
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features}
        protocol["writerFeatures"] = [*features, "changeDataFeed"]
    metadata = {
        **source.metadata,
        "schemaString": text,
        "partitionColumns": [column.name for column in partitions],
        # Properties name columns in constraints, in clustering, and wherever an owner likes.
        "configuration": {"delta.enableChangeDataFeed": "true"}
        if source.change_feed_enabled
        else {},
    }
    return TableConfiguration(protocol, metadata, version=0)


def _is_wide(column: Column) -> bool:
    return column.type == "decimal" and arrow_type(column).precision > 18


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()


def _shape(column: Column) -> list[Any]:
    children = [*map(_shape, column.children)]
    return [column.name, column.physical_name, column.type, column.parameters, children]
