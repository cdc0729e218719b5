"""Tables with a column of each type, whose files hold values that bounds could hide."""

import json
from datetime import date
from decimal import Decimal
from math import inf, isfinite

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import write_deltalake

from tests.support.edge_values import CASES, TIMES
from tests.support.logs import Log, add, field, masked, metadata, protocol, remove

_CASES = CASES | {
    "double": (pa.float64(), [*CASES["double"][1], [0.0, inf], [0.1]]),
    "byte": (pa.int8(), [[-128], [127, 0], [-1]]),
    "short": (pa.int16(), [[-32768, -1], [32767]]),
    "integer": (pa.int32(), [[-(2**31)], [2**31 - 1], [0, 256]]),
    "decimal(9,2)": (pa.decimal128(9, 2), [[Decimal("-1.28")], [Decimal("1.28"), Decimal(0)]]),
    "binary": (pa.binary(), [[b"\x00", b"a"], [b"\x7f"]]),
}
_FILES, _ROWS, _PREFIX = 7, 3, 32


def name_of(kind):
    return "c_" + "".join(filter(str.isalnum, kind))


def _files():
    """The last two have only nulls, and some."""
    for number in range(_FILES + 2):
        columns = {"id": range(_ROWS * number, _ROWS * (number + 1)), "pin": ["p"] * _ROWS}
        for kind, (arrow_type, files) in _CASES.items():
            values = {_FILES: [None], _FILES + 1: [files[0][0], None]}.get(number)
            values = values or files[number % len(files)]
            columns[name_of(kind)] = pa.array((values * _ROWS)[:_ROWS], arrow_type)
        yield pa.table(columns)


def _bounds_as_logged(values):
    """As writers give them: strings cut short, times in milliseconds, and no NaN."""
    try:
        low, high = (each.as_py() for each in pc.min_max(values).values())
    except OverflowError:
        return None, None
    if isinstance(low, str):
        is_cut, stem = len(high) > _PREFIX, high[:_PREFIX]
        return low[:_PREFIX], None if stem[-1:] == "\U0010ffff" else stem + "\x7f" * is_cut
    if isinstance(low, date):
        options = {"timespec": "milliseconds"} if pa.types.is_timestamp(values.type) else {}
        return (each.isoformat(**options) for each in (low, high))
    if isinstance(low, float | Decimal):
        return (float(each) if isfinite(each) else None for each in (low, high))
    return (low, high) if type(low) is int else (None, None)


def _statistics(rows):
    stats = {"numRecords": len(rows), "minValues": {}, "maxValues": {}, "nullCount": {}}
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        stats["nullCount"][name] = values.null_count
        for key, bound in zip(("minValues", "maxValues"), _bounds_as_logged(values), strict=True):
            stats[key] |= {} if bound is None else {name: bound}
    return stats


def _logged(root, footers_hide_nan):
    kinds = {"id": "long", "pin": "string"} | {name_of(kind): kind for kind in _CASES}
    about = metadata(*(field(*each) for each in kinds.items()))
    log, files = Log(root, protocol("timestampNtz", "deletionVectors"), about), []
    for number, rows in enumerate(_files()):
        bounded = [f.name for f in rows.schema if not pa.types.is_floating(f.type)]
        pq.write_table(rows, root / f"{number}", write_statistics=footers_hide_nan or bounded)
        files.append(add(f"{number}", _statistics(rows), size=(root / f"{number}").stat().st_size))
    log.commit(*files)
    return log, files


def originals(root):
    """Version 2 lacks two of the files, and has one without statistics."""
    log, files = _logged(root, footers_hide_nan=False)
    log.commit(*map(remove, files[:3]), {"add": files[2]["add"] | {"stats": None}})
    log.commit(*files[:3])
    return log


def with_footers_that_hide_nan(root):
    return _logged(root, footers_hide_nan=True)[0]


def with_deletion_vectors(root):
    """Each file has lost its last row."""
    log, files = _logged(root, footers_hide_nan=True)
    for file in files:
        file["add"]["stats"] = json.dumps(json.loads(file["add"]["stats"]) | {"tightBounds": False})
    log.commit(*map(remove, files), *(masked(file, log.vector([_ROWS - 1])) for file in files))
    return log


def by_deltalake(root):
    for rows in _files():
        write_deltalake(root, rows.drop_columns(["c_float", "c_double"]), mode="append")
    return root


def far_years(root):
    """One file has years before 1 and after 9999, and only the others have bounds."""
    kinds = {"id": "long", "pin": "string", "c_date": "date", "c_timestamp": "timestamp"}
    log = Log(root, protocol(), metadata(*(field(*each) for each in kinds.items())))
    for number, numbers in enumerate([[-800_000, 20_000, 3_000_000], [20_001] * 3, [-1] * 3]):
        days = pa.array(numbers, pa.int32()).cast(pa.date32())
        columns = {"id": range(3 * number, 3 * number + 3), "pin": ["p"] * 3, "c_date": days}
        columns["c_timestamp"] = days.cast(CASES["timestamp"][0])
        file = log.data(f"{number}", **columns)
        log.commit({"add": file["add"] | {"stats": json.dumps(_statistics(pa.table(columns)))}})
    return log


_TIMES = [file[-1].isoformat(" ", "microseconds") for file in TIMES]
_PARTITIONS = {
    "string": ["a" * 200, "\uffff", "😀", "a b/é=%", "Z"],
    "byte": ["-128", "127", "0"],
    "integer": [str(-(2**31)), "256", "-1"],
    "long": [str(2**63 - 1), str(2**53 + 1), "-1"],
    "boolean": ["true", "false"],
    "date": ["0001-01-01", "9999-12-31", "1969-12-31", "2026-01-01"],
    "timestamp": _TIMES,
    "timestamp_ntz": _TIMES,
    "decimal(9,2)": ["-1.28", "1.28", "0.00", "-1.29", "327.68"],
    "binary": ["\x01a", "b"],
}
_MOVED_INTO_FILES = {
    "double": ["0.1", "NaN", "-0.0", "0.0", "Infinity", "-Infinity"],
    "float": ["0.1", "NaN", "4.0", "-Infinity"],
    "decimal(38,18)": ["12345678901234567890.000000000000000001", "-1.000000000000000000"],
}


def _partitioned(root, texts):
    names = {kind: name_of(kind) for kind in texts}
    fields = (field(name, kind) for kind, name in names.items())
    about = metadata(field("id", "long"), *fields, partition_by=names.values())
    log = Log(root, protocol("timestampNtz"), about)
    values = [{names[k]: each[n % len(each)] for k, each in texts.items()} for n in range(6)]
    values.append(dict.fromkeys(names.values()))
    log.commit(*(log.data(f"{n}", partition, id=[n]) for n, partition in enumerate(values)))
    return log


def partitions(root):
    return _partitioned(root, _PARTITIONS)


def partitions_of_floats_and_wide_decimals(root):
    return _partitioned(root, _MOVED_INTO_FILES)


def edge_tables(folder):
    """Writes them all, and gives each one's keys in a config."""
    hiding = with_footers_that_hide_nan(folder / "hiding")
    writers = (originals, by_deltalake, with_deletion_vectors, far_years)
    writers += (partitions, partitions_of_floats_and_wide_decimals)
    tables = {write.__name__: write(folder / write.__name__) for write in writers}
    return tables | {
        "far_years_copied": {"location": tables["far_years"], "hideColumns": ["pin"]},
        "hidden_column": {"location": hiding, "hideColumns": ["pin"]},
        "row_filter": {"location": hiding, "rowFilter": "id <> 2 AND id <> 4"},
    }
