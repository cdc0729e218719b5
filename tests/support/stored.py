"""Data files as other writers store them, each with the rows that it stands for."""

import json
from dataclasses import dataclass
from dataclasses import field as default
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.logs import Log, add, field, metadata, protocol

VERSION, ZONE = "org.apache.spark.version", "org.apache.spark.timeZone"
LEGACY_INT96 = {VERSION: "3.5.1", ZONE: "UTC", "org.apache.spark.legacyINT96": ""}
LEGACY_DATES = {VERSION: "3.5.1", ZONE: "UTC", "org.apache.spark.legacyDateTime": ""}
UTC_TIME = pa.timestamp("us", "UTC")


def array(element):
    return {"type": "array", "elementType": element, "containsNull": True}


def struct(**types):
    return {"type": "struct", "fields": [field(*each) for each in types.items()]}


def map_of(key, value):
    return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


@dataclass(frozen=True)
class Stored:
    """The column `x` of a table that also has `id` and `pin`."""

    type: object
    values: object
    """As the file holds them. Text is a partition value, and None leaves the column out."""
    printed: str
    """The JSON of the values that it stands for."""
    name: str = "x"
    notes: dict = default(default_factory=dict)
    int96: bool = False
    spark_reads: bool = True

    def write(self, root):
        is_partition = isinstance(self.values, str)
        columns = field("id", "long"), field("pin", "string"), field("x", self.type)
        about = metadata(*columns, partition_by=["x"] * is_partition)
        needs = {"timestamp_ntz": "timestampNtz", "variant": "variantType"}
        features = [feature for kind, feature in needs.items() if kind in json.dumps(self.type)]
        log = Log(root, protocol(*features), about)
        count = len(json.loads(self.printed))
        rows = pa.table({"id": range(count), "pin": ["p"] * count})
        if not is_partition and self.values is not None:
            rows = rows.append_column(self.name, pa.array(self.values))
        options = {"store_schema": False, "use_deprecated_int96_timestamps": self.int96}
        with pq.ParquetWriter(log.root / "file", rows.schema, **options) as writer:
            writer.add_key_value_metadata(self.notes)
            writer.write(rows)
        partition = {"x": self.values} if is_partition else None
        log.commit(add("file", None, partition, size=(log.root / "file").stat().st_size))
        return log


_POINT = {"type": "udt", "class": "com.example.Point", "sqlType": struct(a="double")}
_IN_LOS_ANGELES = LEGACY_INT96 | {ZONE: "America/Los_Angeles"}

STORED = {
    "another case": Stored("string", ["Oslo"], '["Oslo"]', name="X"),
    "another case, nested": Stored(array(struct(a="long")), [[{"A": 1}]], '[[{"a":1}]]'),
    "missing": Stored(struct(a="long"), None, "[null]"),
    "missing, nested": Stored(struct(a="long", b="date"), [{"a": 1}], '[{"a":1,"b":null}]'),
    "null type": Stored("long", pa.nulls(1), "[null]"),
    "void": Stored("void", None, "[null]", spark_reads=False),
    "void, nested": Stored(
        struct(a="long", b="void"), [{"a": 1}], '[{"a":1,"b":null}]', spark_reads=False
    ),
    "uint8": Stored("byte", pa.array([7, 100], pa.uint8()), "[7,100]"),
    "uint32": Stored("long", pa.array([2**32 - 1], pa.uint32()), "[4294967295]"),
    "int32 for a short": Stored("short", pa.array([-300, None], pa.int32()), "[-300,null]"),
    "int32 for a decimal": Stored("decimal(12,2)", pa.array([5], pa.int32()), "[5.00]"),
    "binary for a string": Stored(
        map_of("string", "string"),
        pa.array([[(b"k", "é".encode())]], pa.map_(pa.binary(), pa.binary())),
        '[{"k":"é"}]',
    ),
    "a narrower decimal": Stored("decimal(9,3)", [Decimal("1.5")], "[1.500]"),
    "milliseconds": Stored(
        "timestamp", pa.array([1], pa.timestamp("ms", "UTC")), '["1970-01-01T00:00:00.001000Z"]'
    ),
    "a date, widened": Stored("timestamp_ntz", [date(2024, 3, 1)], '["2024-03-01T00:00:00"]'),
    "INT96 in an array": Stored(
        array("timestamp"), [[at(2024, 3, 1, 8)]], '[["2024-03-01T08:00:00Z"]]', int96=True
    ),
    "INT96 in a map": Stored(
        map_of("string", struct(a="timestamp")),
        pa.array(
            [[("k", {"a": at(9999, 1, 1)})]], pa.map_(pa.string(), pa.struct({"a": UTC_TIME}))
        ),
        '[{"k":{"a":"9999-01-01T00:00:00Z"}}]',
        int96=True,
    ),
    "legacy INT96": Stored(
        "timestamp",
        [at(1200, 6, 8, 12), at(1800, 1, 1), None],
        '["1200-06-01T12:00:00Z","1800-01-01T00:00:00Z",null]',
        notes=LEGACY_INT96,
        int96=True,
    ),
    "legacy INT96 in a zone": Stored(
        array("timestamp"),
        [[at(1200, 6, 8, 12), at(1850, 1, 1), at(1890, 1, 1)]],
        '[["1200-06-01T11:52:58Z","1849-12-31T23:52:58Z","1890-01-01T00:00:00Z"]]',
        notes=_IN_LOS_ANGELES,
        int96=True,
    ),
    "INT96 of Spark 3.0": Stored(
        "timestamp",
        [at(1200, 6, 8)],
        '["1200-06-01T00:00:00Z"]',
        notes={VERSION: "3.0.1"},
        int96=True,
    ),
    "INT96 beside legacy dates": Stored(
        "timestamp", [at(1200, 6, 8)], '["1200-06-08T00:00:00Z"]', notes=LEGACY_DATES, int96=True
    ),
    "legacy INT64": Stored(
        "timestamp", [at(1200, 6, 8)], '["1200-06-01T00:00:00Z"]', notes=LEGACY_DATES
    ),
    "dates of Spark 2": Stored(
        struct(a="date"),
        [{"a": date(1582, 10, 14)}, {"a": date(1582, 10, 15)}, {"a": date(100, 2, 27)}],
        '[{"a":"1582-10-04"},{"a":"1582-10-15"},{"a":"0100-03-01"}]',
        notes={VERSION: "2.4.8"},
    ),
    "the year 10000": Stored(
        "timestamp", pa.array([253402318799 * 10**6], UTC_TIME), '["+10000-01-01T04:59:59Z"]'
    ),
    "far dates": Stored(
        array("date"),
        pa.array([[2932897, -719163, -720000]], pa.list_(pa.date32())),
        '[["+10000-01-01","0000-12-31","-0002-09-16"]]',
    ),
    "nanoseconds": Stored(
        "timestamp",
        pa.array([-1], pa.timestamp("ns", "UTC")),
        '["1969-12-31T23:59:59.999999Z"]',
        spark_reads=False,
    ),
    "a missing variant": Stored("variant", None, "[null]"),
    "a missing variant, nested": Stored(struct(a=struct(v="variant")), None, "[null]"),
    "a null variant beside a value": Stored(
        array(struct(a="long", v="variant")), [[{"a": 1}]], '[[{"a":1,"v":null}]]'
    ),
    "a struct as a key": Stored(
        map_of(struct(a_string_b="long"), "long"),
        pa.array(
            [[({"a_string_b": 1}, 2)]], pa.map_(pa.struct({"a_string_b": pa.int64()}), pa.int64())
        ),
        '[[[{"a_string_b":1},2]]]',
    ),
    "days": Stored("interval day to second", [86_400_000_000], "[86400000000]"),
    "months": Stored("interval year to month", pa.array([14], pa.int32()), "[14]"),
    "a user-defined type": Stored(
        _POINT, [{"a": 1.5}, None], '[{"a":1.5},null]', spark_reads=False
    ),
    "a short decimal partition": Stored("decimal(10,2)", "2.5", "[2.50]"),
    "a long decimal partition": Stored("decimal(10,2)", "2.555", "[2.56]"),
    "an exponent partition": Stored("decimal(10,2)", "1E+2", "[100.00]"),
    "a double partition": Stored("double", "1.0E10", "[10000000000.0]"),
    "an empty partition": Stored("integer", "", "[null]"),
    "a binary partition": Stored("binary", "\x01a", '["AWE="]'),
    "a far partition": Stored("date", "+10000-01-01", '["+10000-01-01"]'),
    "a time partition": Stored(
        "timestamp", "2024-03-01 08:00:00.5", '["2024-03-01T08:00:00.500000Z"]'
    ),
}
