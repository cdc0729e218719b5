"""Tables of three files, of which only the second has something wrong with it."""

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.logs import Log, add, field, masked, metadata, protocol
from tests.support.stored import LEGACY_INT96, UTC_TIME, ZONE, at


def _three_files(root, second=None, notes=None, features=(), **options):
    about = metadata(field("id", "long"), field("at", "timestamp"))
    log, usual = Log(root, protocol(*features), about), pa.array([at(2026, 1, 1)], UTC_TIME)
    rows = pa.table({"id": [2], "at": usual} | (second or {}))
    with pq.ParquetWriter(root / "2", rows.schema, **options) as writer:
        writer.add_key_value_metadata(notes or {})
        writer.write(rows)
    odd = add("2", {"numRecords": 1}, size=(root / "2").stat().st_size)
    if features:
        odd = masked(odd, log.vector([0]))
    log.commit(log.data("1", id=[1], at=usual), odd, log.data("3", id=[3], at=usual))
    return log


def a_corrupt_footer(root):
    log = _three_files(root)
    (root / "2").write_bytes((root / "2").read_bytes()[:-200] + b"\xff" * 200)
    return log


def corrupt_pages(root):
    log = _three_files(root)
    (root / "2").write_bytes(b"PAR1" + b"\xff" * 60 + (root / "2").read_bytes()[64:])
    return log


def a_missing_file(root):
    log = _three_files(root)
    (root / "2").unlink()
    return log


def a_missing_deletion_vector(root):
    log = _three_files(root, features=["deletionVectors"])
    next(root.glob("deletion_vector_*")).unlink()
    return log


def text_for_a_number(root):
    return _three_files(root, {"id": ["two"]})


def old_times_in_an_unknown_zone(root):
    """Only those fail who need a copy of it, as none can be made."""
    times, notes = {"at": [at(1200, 6, 8)]}, LEGACY_INT96 | {ZONE: "Atlantis/Capital"}
    return _three_files(root, times, notes, use_deprecated_int96_timestamps=True)


def a_file_for_which_iceberg_needs_a_copy(root):
    return _three_files(root, compression="brotli")


UNREADABLE = {
    each.__name__: each
    for each in (
        *(a_corrupt_footer, corrupt_pages, a_missing_file, a_missing_deletion_vector),
        text_for_a_number,
    )
}
