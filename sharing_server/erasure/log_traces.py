"""Finds sought values in a Delta log: in bounds, partition values and quoted statements. Blocks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sharing_server.delta.schema.arrow_types import arrow_type
from sharing_server.delta.schema.columns import Column
from sharing_server.erasure.criterion import Criterion
from sharing_server.erasure.cut_bounds import CutBounds
from sharing_server.policy.row_filter import RowTest
from sharing_server.rows.faults import FileFault, Undecodable, decoding
from sharing_server.rows.partitions import partition_value

_Json = Mapping[str, Any]
_ACTIONS_AT_ONCE = 1000
_FILE_ACTIONS = ("add", "remove", "cdc")


def actions_in_lines(source: BinaryIO) -> Iterator[_Json]:
    """Yields the actions of a commit, a JSON checkpoint or a version checksum."""
    for line in filter(bytes.strip, source):
        try:
            action = orjson.loads(line)
            yield from ({"add": file} for file in action.get("allFiles") or ())
        except (ValueError, AttributeError):
            raise Undecodable("a line is no JSON object") from None
        yield action


def actions_in_a_checkpoint(source: BinaryIO) -> Iterator[_Json]:
    with decoding():
        file = pq.ParquetFile(source)
        names = [name for name in _FILE_ACTIONS if name in file.schema_arrow.names]
        for batch in file.iter_batches(_ACTIONS_AT_ONCE, columns=names):
            yield from batch.to_pylist(maps_as_pydicts="lossy")


def has_traces(
    actions: Iterator[_Json], criterion: Criterion, tests: Sequence[RowTest], cut: CutBounds
) -> bool:
    """Whether a statement names the values, or a file's least or greatest values meet the test."""
    while some := [*islice(actions, _ACTIONS_AT_ONCE)]:
        statements = (action["commitInfo"] for action in some if action.get("commitInfo"))
        if any(criterion.is_in_statement(" ".join(texts_of(each))) for each in statements):
            return True
        files = (action[kind] for action in some for kind in _FILE_ACTIONS if action.get(kind))
        bounds = [each for file in files for each in _bounds_of(file)]
        if bounds and any(meets(bounds, test, cut) for test in tests):
            return True
    return False


def texts_in_stats(escaped: Iterable[str | None]) -> set[str]:
    """Gives the texts among the bounds of some files, from the column `stats` of a FileBatch."""
    stats = (orjson.loads(f'"{each}"') for each in escaped if each)
    return {text for each in stats for text in texts_of([*_bounds_of({"stats": each})])}


def texts_of(value: object) -> Iterator[str]:
    """Yields all texts in a JSON value, also where a writer has put JSON into a text."""
    if isinstance(value, str):
        yield value
        with suppress(ValueError):
            yield from texts_of(orjson.loads(value)) if value.startswith(("[", "{")) else ()
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_of(each)


def _bounds_of(file: _Json) -> Iterator[_Json]:
    """Yields a file's least values and its greatest, each with its partition values."""
    stats = file.get("stats_parsed") or {}
    with suppress(ValueError):
        stats = orjson.loads(file.get("stats") or "") or stats
    for side in ("minValues", "maxValues"):
        yield {**(stats.get(side) or {}), **(file.get("partitionValues") or {})}


def meets(bounds: Sequence[_Json], test: RowTest, cut: CutBounds) -> bool:
    """Whether any of some sets of values, each by physical names, meets a test."""
    leaves: list[pa.Array] = []

    def values_of(column: Column, parents: Iterable[object]) -> pa.Array:
        own = [p.get(column.physical_name) if isinstance(p, dict) else None for p in parents]
        if column.type == "struct":
            parts = [values_of(child, own) for child in column.children]
            return pa.StructArray.from_arrays(parts, [child.name for child in column.children])
        own = [*map(cut.whole, own)] if cut else own
        leaves.append(pa.array([_value(each, column) for each in own], arrow_type(column)))
        return leaves[-1]

    met = test.keeps({column.name: values_of(column, bounds) for column in test.inputs})
    # A bound that is missing is no null.
    return any(pc.any(pc.and_(met, leaf.is_valid())).as_py() for leaf in leaves)


def _value(logged: object, column: Column) -> pa.Scalar | None:
    if logged is None or column.children:
        return None
    with suppress(FileFault):
        return partition_value(str(logged), column)
    return None
