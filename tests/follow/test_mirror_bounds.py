"""No file of a mirror has bounds that hide a NaN, whichever way it came to be written."""

from math import nan

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from sharing_server.follow import mirror_files, mirror_table
from sharing_server.rewrite.statistics import statistics_of
from tests.support.logs import Log, field, masked, metadata, protocol, remove
from tests.support.rows import column, deltalake_rows

LIST = {"type": "array", "elementType": "float", "containsNull": True}
MAP = {"type": "map", "keyType": "string", "valueType": "double", "valueContainsNull": True}
STRUCT = {"type": "struct", "fields": [field("list", LIST), field("map", MAP)]}
NESTED = pa.struct({"list": pa.list_(pa.float32()), "map": pa.map_(pa.string(), pa.float64())})


@pytest.fixture
def log(tmp_path):
    columns = field("id", "long"), field("level", "double"), field("nested", STRUCT)
    return Log(tmp_path / "t", protocol("deletionVectors"), metadata(*columns))


def append(log, levels, in_list=4, in_map=4):
    ids = [10 * (log.version + 1) + offset for offset in range(len(levels))]
    nested = pa.array([{"list": [in_list], "map": [("k", in_map)]}] * len(ids), NESTED)
    added = log.data(f"{ids[0]}", id=ids, level=pa.array(levels, pa.float64()), nested=nested)
    log.commit(added)
    return added


def bounded_leaves(mirror):
    """The leaves that have bounds in a footer, for each file."""
    groups = [pq.read_metadata(file).row_group(0) for file in DeltaTable(mirror).file_uris()]
    chunks = [map(group.column, range(group.num_columns)) for group in groups]
    return sorted([c.path_in_schema for c in some if c.is_stats_set] for some in chunks)


def not_four(mirror):
    by_dataset = DeltaTable(mirror).to_pyarrow_dataset().to_table(filter=pc.field("level") != 4)
    assert column(by_dataset.to_pylist()) == column(deltalake_rows(mirror, where="level <> 4"))
    return column(by_dataset.to_pylist())


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "m"


@pytest.mark.slow
def test_snapshots_appends_deletes_and_merges(serve, sync, mirror, log):
    server, first = serve({"t": log}), append(log, [4, nan, 4, 4])
    sync(server)
    assert not_four(mirror) == [11]
    log.commit(remove(first), masked(first, log.vector([0])))
    for count in (2, 3, 4, 5, 6, 7, 8, 1):
        append(log, [4, nan, 4])
        assert "snapshot" not in sync(server)
        assert bounded_leaves(mirror) == [["id", "nested.map.key_value.key"]] * count
    assert not_four(mirror) == [11, *range(31, 111, 10)]
    (logged,) = pa.table(DeltaTable(mirror).get_add_actions(flatten=True)).to_pylist()
    assert (logged["min.id"], logged["max.id"], logged.get("max.level")) == (11, 102, None)


def as_an_earlier_release():
    mirror_files.parquet_writer = pq.ParquetWriter
    mirror_files.logged_statistics = lambda footer, schema: statistics_of(footer, schema.schema)
    mirror_table.statistics_properties = lambda schema: {}
    mirror_table.MirrorTable.mend = lambda self, definition: None
    mirror_table._MENDED_VERSION = "unknown"


@pytest.mark.slow
def test_an_earlier_releases_files_are_mended_once(serve, sync, mirror, log):
    server = serve({"t": log})
    for values in ([[4, nan, 4]], [[4], nan], [[4], 4, nan], [[4, 5]]):
        append(log, *values)
        sync(server, prepare=as_an_earlier_release)
    before = set(DeltaTable(mirror).file_uris())
    assert sync(server) == ""
    assert len(before & set(DeltaTable(mirror).file_uris())) == 1
    assert not_four(mirror) == [11, 41]
    assert deltalake_rows(mirror) == deltalake_rows(log.root)
    assert [commit["sourceVersion"] for commit in DeltaTable(mirror).history()] == [
        4,
        4,
        4,
        3,
        2,
        1,
    ]
    sync(server)
    assert DeltaTable(mirror).version() == 5


@pytest.mark.slow
def test_a_new_schema_has_its_own_bounded_columns(serve, sync, mirror, log):
    server, first = serve({"t": log}), append(log, [4])
    sync(server)
    columns = field("key", "string"), field("level", "double")
    log.commit(metadata(*columns), remove(first), log.data("b", key=["k" * 99], level=[nan]))
    sync(server)
    table = DeltaTable(mirror)
    assert table.metadata().configuration == {"delta.dataSkippingStatsColumns": "key"}
    both = (pc.field("key") == "k" * 99) & (pc.field("level") != 4)
    assert table.to_pyarrow_dataset().count_rows(filter=both) == 1
