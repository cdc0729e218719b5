"""Tables whose own files some engine misreads, most of them without an error."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import CHANGE_FEED, Log, add, field, mapped, metadata, protocol
from tests.support.stored import UTC_TIME, array, map_of, struct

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
    types = {"l": array("long"), "nested": array(struct(item=array(array("string")), n="long"))}
    rows = {"l": [[1, 2]], "nested": [[{"item": [["a"], ["b", "c"]], "n": 3}]]}
    _one_file(root, types, rows, use_compliant_nested_type=False)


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


def _renamed_by_case(root, column, configuration, write):
    def about(case):
        item = {"type": "struct", "fields": [column(case("code"), "string", 4)]}
        fields = column("id", "long", 1), column(case("sku"), "string", 2)
        fields += column(case("item"), item, 3), column(case("area"), "string", 5)
        return metadata(*fields, partition_by=[case("area")], configuration=configuration)

    log = Log(root, protocol("columnMapping"), about(str.lower))
    log.commit(write(log, 1, str.lower))
    log.commit(about(str.upper))
    log.commit(write(log, 2, str.upper))
    return log


def mapped_and_renamed_by_case(root):
    """Version 2 has `sku`, `item.code` and the partition column `area` in capitals."""

    def write(log, id, case):
        columns = {"col-1": [id], "col-2": [f"sku {id}"], "col-3": [{"col-4": f"code {id}"}]}
        return log.data(f"{id}", {"col-5": f"area {id}"}, **columns)

    return _renamed_by_case(root, mapped, {"delta.columnMapping.mode": "name"}, write)


def overwritten_in_another_case(root):
    """Version 0 has `sku`, `item.code` and the partition column `area`, and 1 has capitals."""
    for id, case in ((1, str.lower), (2, str.upper)):
        rows = {"id": [id], case("sku"): [f"sku {id}"], case("area"): [f"area {id}"]}
        rows[case("item")] = [{case("code"): f"code {id}"}]
        options = {"mode": "overwrite", "schema_mode": "overwrite", "partition_by": [case("area")]}
        write_deltalake(root, pa.table(rows), **options)


FLOAT_TEXTS = ["0.1", "NaN", "-0.0", "Infinity", "1.0E-30", None]


def float_partitions(root):
    fields = field("id", "long"), field("d", "double"), field("f", "float")
    log = Log(root, protocol(), metadata(*fields, partition_by=["d", "f"]))
    texts = enumerate(FLOAT_TEXTS)
    log.commit(*(log.data(f"{id}", {"d": text, "f": text}, id=[id]) for id, text in texts))


def strings_updated_by_deltalake(root):
    for id in (1, 2):
        write_deltalake(root, pa.table({"id": [id], "s": ["old"]}), mode="append")
    DeltaTable(root).update({"s": "'new'"}, predicate="id = 1")


_TEXTS, _NUMBERS = pa.array(["a", None]), pa.array([[1, 2], [3, 4]])
_BYTES, _TIMES = pa.array([b"0123456789abcdef", None]), pa.array([NOON, None], UTC_TIME)
_WHOLE_SECONDS = pa.array([NOON.replace(microsecond=0), None], UTC_TIME)
_DECIMALS = pa.array([Decimal("1.50"), None], pa.decimal128(9, 2))
_PAIRS = pa.array([[("k", "v")], []], pa.map_(pa.string(), pa.string()))
_STRUCTS = pa.array([{"a": "x"}, {"a": None}])
NOTED_TYPES = {
    "string_views": ("string", _TEXTS, pa.string_view()),
    "binary_views": ("binary", _BYTES, pa.binary_view()),
    "nested_views": (struct(a="string"), _STRUCTS, pa.struct({"a": pa.string_view()})),
    "a_dictionary": ("string", _TEXTS, pa.dictionary(pa.int8(), pa.string())),
    "a_dictionary_of_numbers": ("long", pa.array([7, None]), pa.dictionary(pa.int8(), pa.int64())),
    "large_strings": ("string", _TEXTS, pa.large_string()),
    "large_binary": ("binary", _BYTES, pa.large_binary()),
    "large_lists": (array("long"), _NUMBERS, pa.large_list(pa.int64())),
    "fixed_size_lists": (array("long"), _NUMBERS, pa.list_(pa.int64(), 2)),
    "fixed_size_binary": ("binary", _BYTES, pa.binary(16)),
    "sorted_keys": (map_of("string", "string"), _PAIRS, pa.map_(pa.string(), pa.string(), True)),
    "another_zone": ("timestamp", _TIMES, pa.timestamp("us", "Asia/Tokyo")),
    "an_offset_for_utc": ("timestamp", _TIMES, pa.timestamp("us", "+00:00")),
    "dates_in_64_bits": ("date", pa.array([NOON.date(), None]), pa.date64()),
    "decimals_in_32_bits": ("decimal(9,2)", _DECIMALS, pa.decimal32(9, 2)),
    "decimals_in_256_bits": ("decimal(9,2)", _DECIMALS, pa.decimal256(9, 2)),
    "an_extension_type": ("string", _TEXTS, pa.opaque(pa.string(), "name", "vendor")),
    "nested_dictionaries": (
        array("string"),
        pa.array([["a"], ["b", None]]),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
    ),
    "seconds": ("timestamp", _WHOLE_SECONDS, pa.timestamp("s", "UTC")),
    "durations": ("long", pa.array([7, None]), pa.duration("s")),
}
"""A column's Delta type, its values, and another Arrow type that a writer may have had them in."""


def _beside_an_ordinary_file(root, kind, values, noted=None, **options):
    """Each of the two files has the values."""
    log = Log(root, protocol(), metadata(field("id", "long"), field("x", kind)))
    other = values if noted is None else _in_type(values, noted)
    pq.write_table(pa.table({"id": [2, 3], "x": other}), root / "other", **options)
    size = (root / "other").stat().st_size
    log.commit(log.data("ordinary", id=[0, 1], x=values), add("other", size=size))


def _in_type(values, kind):
    is_extension = isinstance(kind, pa.BaseExtensionType)
    return values.cast(kind) if is_extension else pa.array(values.to_pylist(), kind)


def lz4(root):
    _beside_an_ordinary_file(root, "string", _TEXTS, compression="lz4")


def nanoseconds_stored_as_microseconds(root):
    noted = pa.timestamp("ns", "UTC")
    _beside_an_ordinary_file(root, "timestamp", _TIMES, noted, coerce_timestamps="us")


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
        *(mapped_and_renamed_by_case, overwritten_in_another_case, float_partitions),
        *(strings_updated_by_deltalake, lz4, nanoseconds_stored_as_microseconds, no_files),
    )
} | {
    name: partial(_beside_an_ordinary_file, kind=kind, values=values, noted=noted)
    for name, (kind, values, noted) in NOTED_TYPES.items()
}
