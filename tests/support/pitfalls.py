"""Tables whose own files some engine misreads, most of them without an error."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import CHANGE_FEED, Log, add, field, mapped, metadata, protocol
from tests.support.stored import UTC_TIME, array

NOON = datetime(2020, 1, 1, 12, 0, 0, 123456, UTC)


def _one_file(root, types, rows, stats=None, **options):
    log = Log(root, protocol(), metadata(*(field(*each) for each in types.items())))
    pq.write_table(pa.table(rows), root / "file", **options)
    log.commit(add("file", stats, size=(root / "file").stat().st_size))


def foreign_field_ids(root):
    fields = (pa.field(n, pa.int64(), metadata={"PARQUET:field_id": i}) for n, i in ("a2", "b1"))
    _one_file(root, {"a": "long", "b": "long"}, pa.table([[1], [2]], pa.schema(fields)))


def a_column_in_another_case(root):
    _one_file(root, {"id": "long", "city": "string"}, {"id": [1], "CITY": ["Oslo"]})


def an_unknown_column(root):
    _one_file(root, {"id": "long"}, {"id": [1], "stray": [2]})


def far_int96(root):
    rows = {"at": pa.array([NOON.replace(year=2290)], UTC_TIME)}
    _one_file(root, {"at": "timestamp"}, rows, use_deprecated_int96_timestamps=True)


def times_in_milliseconds(root):
    _one_file(
        root, {"at": "timestamp"}, {"at": pa.array([1577880000123], pa.timestamp("ms", "UTC"))}
    )


def second_page_format(root):
    _one_file(root, {"flag": "boolean"}, {"flag": [True, False, None] * 9}, data_page_version="2.0")


def a_list_of_items(root):
    _one_file(root, {"l": array("long")}, {"l": [[1, 2]]}, use_compliant_nested_type=False)


def a_map_by_deltalake(root):
    write_deltalake(root, pa.table({"m": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64()))}))


def a_mapped_array(root):
    about = metadata(
        mapped("l", array("long"), 1), configuration={"delta.columnMapping.mode": "name"}
    )
    log = Log(root, protocol("columnMapping"), about)
    log.commit(log.data("file", **{"col-1": [[1, 2]]}))


def updated_with_a_change_feed(root):
    write_deltalake(root, pa.table({"id": [1, 2], "n": [0, 0]}), configuration=CHANGE_FEED)
    DeltaTable(root).update({"n": "9"}, predicate="id = 1")


def every_kind_of_partition(root):
    values = {
        "string": "a b/é=%",
        "byte": "-7",
        "integer": "0",
        "long": str(-(2**62)),
        "boolean": "true",
        "date": "1969-12-31",
        "timestamp": "2024-03-01 08:00:00.500001",
        "double": "-1.5",
        "float": "0.25",
        "decimal(9,2)": "-2.5",
        "decimal(38,0)": str(10**37),
    }
    names = {kind: f"p {n}" for n, kind in enumerate(values)}
    fields = (field(name, kind) for kind, name in names.items())
    about = metadata(field("id", "long"), *fields, partition_by=names.values())
    log = Log(root, protocol(), about)
    full = {names[kind]: text for kind, text in values.items()}
    log.commit(log.data("full", full, id=[1]), log.data("nulls", dict.fromkeys(full), id=[2]))


def an_empty_file_and_no_statistics(root):
    log = Log(root)
    files = [log.data("none", id=pa.array([], pa.int64())), log.data("some", id=[1, 2, 3])]
    log.commit(*({"add": file["add"] | {"stats": None}} for file in files))


def no_files(root):
    Log(root)


PITFALLS = {
    each.__name__: each
    for each in (
        *(
            foreign_field_ids,
            a_column_in_another_case,
            an_unknown_column,
            far_int96,
            times_in_milliseconds,
        ),
        *(second_page_format, a_list_of_items, a_map_by_deltalake, a_mapped_array),
        *(updated_with_a_change_feed, every_kind_of_partition, an_empty_file_and_no_statistics),
        no_files,
    )
}
