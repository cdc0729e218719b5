"""Our Parquet files have statistics for every leaf but the floating-point ones."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sharing_server.rows.parquet_writing import parquet_writer

NESTED = {
    "id": [1],
    "a.b c": ["x"],
    "double": [4.0],
    "single": pa.array([4.0], pa.float32()),
    "half": pa.array([4.0], pa.float32()).cast(pa.float16()),
    "coded": pa.array([4.0]).dictionary_encode(),
    "struct": [{"n": 1, "x.y": 4.0, "lists": [[{"n": 1, "x": 4.0}]]}],
    "list": [[4.0]],
    "by text": pa.array([[("k", 4.0)]], pa.map_(pa.string(), pa.float64())),
    "by number": pa.array([[(4.0, 1)]], pa.map_(pa.float64(), pa.int64())),
}


def has_bounds(path, columns, **options):
    """Writes a file, and tells of each leaf whether its footer has bounds."""
    rows = pa.table(columns)
    with parquet_writer(path, rows.schema, **options) as writer:
        writer.write_table(rows)
    group = pq.read_metadata(path).row_group(0)
    statistics = (group.column(index).statistics for index in range(group.num_columns))
    return [bool(each and each.has_min_max) for each in statistics]


@pytest.mark.parametrize("options", [{}, {"use_compliant_nested_type": False}, {"flavor": "spark"}])
def test_only_floating_point_leaves_lack_bounds(tmp_path, options):
    found = has_bounds(tmp_path / "f", NESTED, **options)
    assert [index for index, is_bounded in enumerate(found) if is_bounded] == [0, 1, 6, 8, 11, 14]


def test_a_file_of_doubles_alone(tmp_path):
    footers = []
    assert has_bounds(tmp_path / "f", {"x": [4.0]}, metadata_collector=footers) == [False]
    assert [footer.num_rows for footer in footers] == [1]


def test_a_dotted_name_does_not_lend_its_bounds_to_a_nested_double(tmp_path):
    columns = {"a.b": [1], "a": [{"b": 4.0, "c": 1}]}
    assert has_bounds(tmp_path / "f", columns) == [False, False, True]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_writer_that_outlives_its_target_prints_no_traceback():
    rows = pa.table({"id": [1]})
    with io.BytesIO() as target:
        writer = parquet_writer(target, rows.schema)
        writer.write_table(rows)
    assert writer.is_open
    del writer
