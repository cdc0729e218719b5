"""What a version of a table looks like in plain copies, under one redaction."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from sharing_server.delta.configuration import TIMESTAMP_NTZ, VARIANT, TableConfiguration
from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.policy.redaction import Redaction, inapplicable

_FEATURE_OF_TYPE = {"timestamp_ntz": TIMESTAMP_NTZ, "variant": VARIANT}


class CopySpec:
    """The columns, row filter and metadata of one version's copies."""

    def __init__(
        self, source: TableConfiguration, latest: TableConfiguration, redaction: Redaction
    ) -> None:
        self.source = source
        self.row_test = redaction.row_test(source, latest)
        hidden = redaction.hidden_paths(source, latest)
        struct = _without(json.loads(source.schema.text), source.schema.columns, hidden)
        visible = Schema(json.dumps(struct), source.mapped)
        self.partitions = [c for c in source.partition_columns if c.physical_path not in hidden]
        self.columns = [c for c in visible.columns if c not in self.partitions and c.type != "void"]
        """What a copy holds."""
        if not self.columns:
            raise inapplicable("hideColumns: no column is left but partition columns")

        self.is_lossy = bool(hidden or self.row_test)
        # Readers pass over a dropped column, but take a struct whole, dropped fields and all.
        may_hide_fields = source.mapped and "struct" in visible.types
        differs_from_schema = (source.maps_by_id or may_hide_fields) or any(
            column.widened or column.name != column.physical_name for column in visible.walk()
        )
        self.is_for_every_file = bool(redaction) or differs_from_schema
        """Otherwise only a deletion vector calls for a copy."""
        is_as_logged = not (self.is_for_every_file or source.mapped)
        text = source.schema.text if is_as_logged else json.dumps(_bare(struct))
        self.configuration = _plain_configuration(source, text, visible, self.partitions)

        # Stream offsets rest on the ids that follow from this, so its form never changes.
        tested = self.row_test.inputs if self.row_test else ()
        shapes = [[*map(_shape, columns)] for columns in (visible.columns, tested)]
        self.digest = sha256(
            json.dumps([source.id, shapes, redaction.fingerprint]).encode()
        ).hexdigest()


copy_spec_for = lru_cache(maxsize=256)(CopySpec)


def _without(
    struct: Mapping[str, Any], columns: Sequence[Column], hidden: Collection[tuple[str, ...]]
) -> dict[str, Any]:
    fields = []
    for field, column in zip(struct["fields"], columns, strict=True):
        if column.type == "struct":
            field = field | {"type": _without(field["type"], column.children, hidden)}
        is_emptied = column.type == "struct" and not field["type"]["fields"]
        if column.physical_path not in hidden and not is_emptied:
            fields.append(field)
    return {"type": "struct", "fields": fields}


def _bare(kind: Any) -> Any:
    """Strips fields' metadata to the comment. The rest is mapping, or can name any column."""
    if isinstance(kind, list):
        return [_bare(field) for field in kind]
    if not isinstance(kind, dict):
        return kind
    bare = {key: _bare(value) for key, value in kind.items() if key != "metadata"}
    if "name" in kind:
        comment = (kind.get("metadata") or {}).get("comment")
        bare["metadata"] = {} if comment is None else {"comment": comment}
    return bare


def _plain_configuration(
    source: TableConfiguration, text: str, visible: Schema, partitions: Sequence[Column]
) -> TableConfiguration:
    protocol: dict[str, Any] = {"minReaderVersion": 1, "minWriterVersion": 4}
    if features := [name for type, name in _FEATURE_OF_TYPE.items() if type in visible.types]:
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


def _shape(column: Column) -> list[Any]:
    children = [*map(_shape, column.children)]
    return [column.name, column.physical_name, column.type, column.parameters, children]
