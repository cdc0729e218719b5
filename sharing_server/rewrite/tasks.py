"""Finds the file actions that need a copy, and puts the copies in their place.

An action first gets its copy's id: its `path`, which ids are made from, comes to say all that the
copy depends on. It can then be ordered and paged like any other, before the copy exists.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions import deletion_vectors
from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.delta.actions.file_batch import VARIANT_MARK, FileBatch, Kind
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rows.faults import reporting_file_faults
from sharing_server.text_columns import escape, join, null_unless

_STRICT = "\nstrict"
_VECTOR = list(deletion_vectors.COLUMNS)
_OF_THE_ORIGINAL = (*_VECTOR, "base_row_id", "row_commit_version")


@dataclass(frozen=True)
class CopyTask:
    """One copy to make: of which file, under which spec, and without which rows."""

    id: str
    """The id under which the copy is stored."""
    spec: CopySpec
    key: str
    partition: Mapping[str, str | None]
    is_change_file: bool
    without: DeletionVector | None
    is_difference: bool
    only: DeletionVector | None
    """The vector of the rows to keep, for a difference."""
    is_strict: bool = False
    """Whether the original will not do, however plain it looks."""
    size: int = 0
    """The size of the original."""
    pack_id: str | None = None
    """The id under which the pack is stored that may have this copy as a slice."""

    @property
    def is_for_the_pack_alone(self) -> bool:
        """Whether the task is for no recipient, and only stands for its pack."""
        return bool(self.spec.pack and not self.spec.pack.own)


@dataclass(frozen=True, slots=True)
class Copy:
    """A finished copy, as its manifest describes it."""

    key: str | None
    """The key of the copy's file.

    None if the original has proved plain enough, or no row is left.
    """
    size: int
    rows: int
    stats: str | None


NO_ROWS = Copy(None, 0, 0, None)


def needs_copy_by_the_log(files: FileBatch, spec: CopySpec) -> pa.Array:
    """Marks the files that need a copy whatever their footers say."""
    has_vector = pc.and_not(files["dv_id"].is_valid(), spec.keeps_vectors)
    return pc.or_(has_vector, spec.is_for_every_file)


def with_copy_ids(
    files: FileBatch,
    spec: CopySpec,
    *,
    change_feed: bool,
    forced: pa.Array | bool = False,
    strict: pa.Array | bool = False,
) -> FileBatch:
    """Marks the actions that need a copy. In a change feed they must be those of one commit.

    `forced` has those that need one for a reason that the log does not show. `strict` has those
    whose originals, if they need one, are not to be let off for looking plain.
    """
    vectors = files.rows.select(_VECTOR).to_struct_array()
    other_vectors = vectors.take(
        _counterpart_rows(files) if change_feed else pa.nulls(len(files), pa.int32())
    )
    needed = pc.or_(needs_copy_by_the_log(files, spec), forced)
    needed = pc.or_(needed, pc.and_not(other_vectors.is_valid(), spec.keeps_vectors))
    difference = join("\n", pc.struct_field(other_vectors, "dv_id").fill_null(""))
    label = join(
        spec.digest,
        pc.if_else(files.is_kind(Kind.CDC), "\nchanges\n", "\nrows\n"),
        files["key"],
        "\n",
        files["size"],
        "\n",
        files["dv_id"].fill_null(""),
        pc.if_else(other_vectors.is_valid(), difference, ""),
    )
    if spec.may_leave_originals:  # The usual id might stand for the original.
        label = join(label, pc.if_else(pc.and_(files["dv_id"].is_null(), strict), _STRICT, ""))
    if spec.keeps_layout:
        label = join(files["path"], VARIANT_MARK, label)
    path = pc.if_else(needed, label, files["path"])
    return files.with_columns(path=path, needs_copy=needed, other_vector=other_vectors)


def tasks_of(files: FileBatch, spec: CopySpec, audience: str = "") -> list[CopyTask]:
    """Lists a task for each action that `with_copy_ids` has marked as needing a copy.

    `audience` names the recipients who share packs that are by member.
    """
    wanted = FileBatch(files.rows.filter(files["needs_copy"]))
    names = ["path", "key", "size", "kind", "partition", "other_vector", *_VECTOR]
    rows = wanted.rows.select(names)

    def pack_id(label: str) -> str | None:
        if spec.pack is None:
            return None
        parts = (
            spec.pack.digest,
            label.removeprefix(spec.digest),
            spec.pack.is_by_member and audience,
        )
        return spec.stored_id(sha256(ascii(parts).encode()).hexdigest())

    return [
        CopyTask(
            spec.stored_id(id.hex()),
            spec,
            row["key"],
            orjson.loads(row["partition"] or "{}"),
            is_change_file=row["kind"] == Kind.CDC,
            without=vector_in(row),
            is_difference=row["other_vector"] is not None,
            only=vector_in(row["other_vector"] or {}),
            is_strict=row["path"].endswith(_STRICT),
            size=row["size"] or 0,
            pack_id=pack_id(row["path"]),
        )
        for id, row in zip(wanted.digests("sha256").to_pylist(), rows.to_pylist(), strict=True)
    ]


def by_source(tasks: Iterable[CopyTask]) -> list[list[CopyTask]]:
    """Groups tasks by their original, so that it is read once."""
    groups: dict[str, list[CopyTask]] = defaultdict(list)
    for task in tasks:
        groups[task.key].append(task)
    return list(groups.values())


def stored_ids(tasks: Iterable[CopyTask]) -> set[str]:
    """Gives the ids of all that may hold the tasks' copies: files of their own, and packs."""
    return {id for task in tasks for id in (task.id, task.pack_id) if id}


def with_copies(files: FileBatch, spec: CopySpec, copies: Mapping[str, Copy]) -> FileBatch:
    """Puts copies in the place of their sources, and leaves out the copies without rows."""
    needed = files["needs_copy"]
    ids = files.digests("sha256").filter(needed).to_pylist()
    made = [copies[spec.stored_id(id.hex())] for id in ids]

    def spread(values: list[object], kind: pa.DataType) -> pa.Array:
        return pc.replace_with_mask(pa.nulls(len(files), kind), needed, pa.array(values, kind))

    keys = spread([copy.key for copy in made], pa.string())
    stats = escape(spread([copy.stats for copy in made], pa.string()))
    stays = pc.and_not(spec.keeps_layout, needed)
    plain = files.with_columns(
        key=pc.coalesce(keys, files["key"]),
        size=pc.coalesce(spread([copy.size for copy in made], pa.int64()), files["size"]),
        stats=pc.if_else(keys.is_valid(), stats, files["stats"]),
        partition=files["partition"] if spec.keeps_layout else shown_partitions(files, spec),
        needs_copy=pa.repeat(False, len(files)),
        **{name: pc.if_else(stays, files[name], None) for name in _OF_THE_ORIGINAL},
    )
    has_rows = spread([copy.rows > 0 for copy in made], pa.bool_()).fill_null(True)
    return FileBatch(plain.rows.filter(has_rows))


def _counterpart_rows(files: FileBatch) -> pa.Array:
    """Gives the row of each remove's add and vice versa, where a commit changed a file's vector."""
    keys, is_add = files["key"], files.is_kind(Kind.ADD)
    adds, removes = (null_unless(files.is_kind(k), keys) for k in (Kind.ADD, Kind.REMOVE))
    rows = pc.if_else(is_add, pc.index_in(keys, removes), pc.index_in(keys, adds))
    has_vector = files["dv_id"].is_valid()
    return pc.if_else(pc.or_(has_vector, has_vector.take(rows)), rows, None)


def vector_in(row: Mapping[str, Any]) -> DeletionVector | None:
    """Gives the deletion vector of one row of a `FileBatch`."""
    return DeletionVector(**{name: row[name] for name in _VECTOR}) if row.get("dv_id") else None


def shown_partitions(files: FileBatch, spec: CopySpec) -> pa.Array:
    """Gives the `partition` column as the recipient gets it: under logical names, and masked."""
    logged = files.partitions()
    shown = cache(spec.presentation.partition_text)
    with reporting_file_faults("a partition value"):
        texts = [
            json.dumps({c.name: shown(values.get(c.physical_name), c) for c in spec.partitions})
            for values in map(orjson.loads, logged.dictionary.to_pylist())
        ]
    return pa.array(texts, pa.string()).take(logged.indices)
