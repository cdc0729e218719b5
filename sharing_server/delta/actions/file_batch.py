"""File actions as Arrow columns: the one form that checkpoints and commits both become."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self, TypeVar

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions import deletion_vectors
from sharing_server.delta.actions.keys import FOREIGN_MARK, IN_A_LOG, keys_of
from sharing_server.storage.location import Location
from sharing_server.text_columns import (
    as_bytes,
    concatenated,
    escape,
    join,
    may_contain,
    null_unless,
)

T = TypeVar("T")

BATCH_ROWS = 32_768
_BATCH_OVERHEAD_BYTES = 8_000
_MOST_MEMOS = 64
VARIANT_MARK = "\0"
OF_THE_KEY = "key"
"""The `digests` algorithm for the key's SHA-256, which is the same however a path is spelt."""


class Kind(IntEnum):
    """Which file action a row is."""

    REMOVE = 0
    ADD = 1
    CDC = 2


ACTION_FIELDS = {
    "path": pa.string(),
    "partitionValues": pa.map_(pa.string(), pa.string()),
    "size": pa.int64(),
    "modificationTime": pa.int64(),
    "dataChange": pa.bool_(),
    "stats": pa.string(),
    "deletionVector": deletion_vectors.DESCRIPTOR,
    "baseRowId": pa.int64(),
    "defaultRowCommitVersion": pa.int64(),
}
"""The fields that are read from the log. Tags are a writer's private notes, and stay behind."""

ADDED_COLUMNS = {
    # By `with_copy_ids` in rewrite/tasks.py, and for engines by scan/engines/files.py.
    "needs_copy": "Whether a copy has yet to take the file's place. False once it has.",
    "other_vector": (
        "In a change feed, where a commit changed a file's deletion vector: the add's vector on "
        "the remove, and the remove's on the add. A struct of the vector's columns, or else null."
    ),
    # By scan/engines/files.py.
    "stem": "The start of the file's name: 32 hexadecimal digits of the SHA-256 of its key.",
    "name": "The name by which an engine asks for the file.",
    "is_copy": "Whether `name` stands for a copy, made or not.",
    "records": "The original's number of rows, by its footer or its statistics. Null if unknown.",
    # By delta/log/replay.py.
    "position": "The row's number among the files that some commits replace or add.",
    # By scan/range_pages.py.
    "id": "The file's id, as bytes: the digest of `path` by which a range is ordered.",
    "version": "The version of the commit that holds the action.",
    "timestamp": "The time of that commit, in milliseconds since the epoch.",
}
"""The columns that `FileBatch.with_columns` may add to those from the log, with their meanings."""


@dataclass(frozen=True)
class Summary:
    """What every query asks of a batch. A segment knows this without reading its rows."""

    files: int
    size: int
    """The total bytes of the files that the batch names."""
    row_bytes: int
    """The bytes that one of the batch's own rows takes, on average."""
    has_deletion_vectors: bool
    has_odd_keys: bool
    """Whether any key lies outside the table's root, or in a log folder."""


class FileBatch:
    """An immutable run of file actions. What is derived from it is worked out once and kept.

    Columns: `kind`, `data_change`, `path` (as logged), `key` (see keys.py), `size`, `time`
    (modified or deleted), `partition` (a JSON object), `stats` (JSON, escaped for use inside a
    JSON string), `base_row_id`, `row_commit_version`, and those of deletion_vectors.py.

    Invariants:

    - A batch has all of those columns. Any other is declared in ADDED_COLUMNS, and is there only
      after the step that adds it.
    - `kind`, `data_change`, `path`, `key` and `time` are never null, and only a remove can lack
      its `size`. `dv_id` is null unless the file has a deletion vector.
    - The rows never change. `with_columns` gives a new batch, without what was derived from this.
    - Requests and threads share a batch, so a memo depends only on the rows and on its key, or
      checks for itself that it still applies. Any memo may be dropped and derived again.
    - A file's id follows from `path`, and its place in the store from `key`. For a copy, `path`
      comes to say all that the copy depends on, and then `key` names the copy.
    - The rows are in no promised order, and their keys may lie outside the table: `foreign` and
      `in_a_log` find those.
    """

    def __init__(self, rows: pa.RecordBatch) -> None:
        self._rows = rows
        self._memos: dict[Hashable, Any] = {}

    @classmethod
    def from_actions(cls, kinds: pa.Array, actions: dict[str, pa.Array], root: Location) -> Self:
        """Builds a batch from a column for each of ACTION_FIELDS.

        Raises ValueError if the log is malformed.
        """
        paths, sizes = actions["path"], actions["size"]
        if paths.null_count:
            raise ValueError("a file action has no path")
        if sizes.null_count and pc.and_(sizes.is_null(), pc.cast(kinds, pa.bool_())).true_count:
            raise ValueError("an added file has no size")
        columns = {
            "kind": kinds,
            "data_change": actions["dataChange"].fill_null(True),
            "path": paths,
            "key": keys_of(paths, root),
            "size": sizes,
            "time": actions["modificationTime"].fill_null(0),
            "partition": _json_objects(actions["partitionValues"]),
            "stats": escape(actions["stats"]),
            "base_row_id": actions["baseRowId"],
            "row_commit_version": actions["defaultRowCommitVersion"],
            **deletion_vectors.descriptor_columns(actions["deletionVector"], root),
        }
        return cls(pa.record_batch(columns))

    @classmethod
    def concat(cls, pieces: Iterable[pa.RecordBatch]) -> Self:
        return cls(pa.concat_batches(list(pieces)))

    @property
    def rows(self) -> pa.RecordBatch:
        return self._rows

    @property
    def batches(self) -> Sequence["FileBatch"]:
        """The batch's rows, in parts that each fit in memory."""
        return (self,)

    def memory_parts(self) -> Sequence["FileBatch"]:
        """Gives this batch, and the batches that it keeps in memory."""
        return (self,)

    @property
    def is_on_disk(self) -> bool:
        return False

    @cached_property
    def summary(self) -> Summary:
        checks = (
            check(name) for name in ("key", "dv_key") for check in (self.foreign, self.in_a_log)
        )
        return Summary(
            len(self),
            pc.sum(self["size"], min_count=0).as_py(),
            self.rows.nbytes // max(1, len(self)),
            self["dv_id"].null_count < len(self),
            any(found is not None for found in checks),
        )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, column: str) -> pa.Array:
        return self.rows.column(column)

    def is_kind(self, kind: Kind) -> pa.Array:
        return pc.equal(self["kind"], pa.scalar(kind, pa.int8()))

    @property
    def is_identified(self) -> bool:
        """Whether its files have been given the ids of their copies."""
        return "needs_copy" in self.rows.schema.names

    def has_kind(self, kind: Kind) -> bool:
        """Whether any action is of a kind. It joins no large commit."""
        return any(batch.is_kind(kind).true_count for batch in self.batches)

    def where(self, keep: pa.Array) -> "FileBatch":
        """Gives the rows under a mask. That is this very batch if the mask keeps them all."""
        return self if keep.true_count == len(self) else FileBatch(self.rows.filter(keep))

    def memo(self, key: Hashable, derive: Callable[[], T]) -> T:
        """Keeps `derive()`, which must be None or have `nbytes`. Threads may both derive it."""
        try:
            value: T = self._memos[key]
        except KeyError:
            value = derive()
            kept = list(self._memos.items())[1 - _MOST_MEMOS :]
            self._memos = dict([*kept, (key, value)])
        return value

    def derived(self, key: Hashable, derive: Callable[[], pa.Array | None]) -> pa.Array | None:
        """Keeps a derived column, or None, as `memo` does. A segment also keeps it on disk."""
        self.require_intact()
        return self.memo(key, lambda: self.persisted(key, derive))

    def persisted(self, key: Hashable, derive: Callable[[], pa.Array | None]) -> pa.Array | None:
        """Gives `derive()`, which a segment looks for on disk first, under the key's `repr`."""
        return derive()

    def spilled(self, key: Hashable, values: pa.Array) -> pa.Array:
        """Gives the values back.

        A segment moves them out of memory for as long as they are used.
        """
        return values

    def require_intact(self) -> None:
        """Raises if a segment's file is damaged.

        Call it before using what was derived earlier. Reading `rows` does it too.
        """

    @property
    def nbytes(self) -> int:
        """The memory that the batch holds, with what was derived from it."""
        derived = (value.nbytes for value in self._memos.values() if value is not None)
        return self._own_bytes + sum(derived)

    @cached_property
    def _own_bytes(self) -> int:
        return int(self._rows.get_total_buffer_size()) + _BATCH_OVERHEAD_BYTES

    def digests(self, algorithm: str) -> pa.Array:
        """Gives a hash of each path as the log spells it.

        A path with a `VARIANT_MARK` gets the first half of the hash of what comes before that, so
        a copy keeps its original's place in the order of ids.
        """

        def derive() -> pa.Array:
            new = getattr(hashlib, "sha256" if algorithm == OF_THE_KEY else algorithm)
            texts = self["key" if algorithm == OF_THE_KEY else "path"]
            paths, size = as_bytes(texts), new(usedforsecurity=False).digest_size
            digests = [new(path, usedforsecurity=False).digest() for path in paths]
            if may_contain(texts, VARIANT_MARK):
                stems = (path.partition(VARIANT_MARK.encode())[0] for path in paths)
                starts = (new(stem, usedforsecurity=False).digest()[: size // 2] for stem in stems)
                digests = [a + b[size // 2 :] for a, b in zip(starts, digests, strict=True)]
            buffers = [None, pa.py_buffer(b"".join(digests))]
            return pa.Array.from_buffers(pa.binary(size), len(paths), buffers)

        return self.derived(("digests", algorithm), derive)

    def remember_digests(self, algorithm: str, digests: pa.Array) -> Self:
        """Keeps digests that the caller has already, and gives this very batch."""
        self.memo(("digests", algorithm), lambda: digests)
        return self

    def foreign(self, column: str) -> pa.Array | None:
        """Marks the rows of a key column that lie outside the table's root; None if none does."""

        def derive() -> pa.Array | None:
            if self[column].null_count == len(self) or not may_contain(self[column], ":"):
                return None
            found = pc.match_substring(self[column], FOREIGN_MARK).fill_null(False)
            return found if found.true_count else None

        return self.derived(("foreign", column), derive)

    def in_a_log(self, column: str) -> pa.Array | None:
        """Marks the rows of a key column that name a file in a log folder; None if none does."""

        def derive() -> pa.Array | None:
            keys = self[column]
            if (
                keys.null_count == len(keys)
                or b"_delta_log" not in concatenated(keys).to_pybytes().lower()
            ):
                return None
            return pc.match_substring_regex(self[column], IN_A_LOG).fill_null(False)

        return self.derived(("in a log", column), derive)

    def partitions(self) -> pa.DictionaryArray:
        """Gives the `partition` column with each distinct value once, few enough for Python."""
        return self.derived("partitions", lambda: self["partition"].dictionary_encode())

    def partition_values(self) -> tuple[list[dict[str, str | None]], pa.Array]:
        """Gives the distinct partitions, and for each row the index of its own."""
        logged = self.partitions()
        values: list[dict[str, str | None]] = [
            *map(orjson.loads, logged.dictionary.to_pylist()),
            {},
        ]
        return values, logged.indices.fill_null(len(values) - 1)

    def with_columns(self, **columns: pa.Array) -> "FileBatch":
        """Gives a new batch with columns replaced or added. A new one must be in ADDED_COLUMNS."""
        existing = dict(zip(self.rows.schema.names, self.rows.columns, strict=True))
        undeclared = columns.keys() - existing.keys() - ADDED_COLUMNS.keys()
        assert not undeclared, f"declare {sorted(undeclared)} in ADDED_COLUMNS"
        return FileBatch(pa.record_batch(existing | columns))

    def without_added_columns(self) -> "FileBatch":
        names = [name for name in self.rows.schema.names if name not in ADDED_COLUMNS]
        return FileBatch(self.rows.select(names))

    def with_stats(self, key: Hashable, stats: pa.Array) -> "FileBatch":
        """Gives the batch with statistics that were `derived` under this key."""
        return self.with_columns(stats=stats)

    def tuples(self, *columns: str) -> Sequence[tuple[Any, ...]]:
        return list(zip(*(self[name].to_pylist() for name in columns), strict=True))


def _json_objects(maps: pa.MapArray) -> pa.Array:
    values = join('"', escape(maps.items), '"').fill_null("null")
    members = join('"', escape(maps.keys), '":', values)
    objects = join("{", pc.binary_join(pa.ListArray.from_arrays(maps.offsets, members), ","), "}")
    return null_unless(maps.is_valid(), objects) if maps.null_count else objects
