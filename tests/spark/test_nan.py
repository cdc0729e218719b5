"""Spark's footers show whether a file holds NaN, so that its values need not be read."""

import pyarrow.parquet as pq

from sharing_server.rows.hidden_nan import leaves_that_may_hide_nan


def test_only_a_column_with_nan_is_in_doubt(spark, tmp_path):
    with_nan = {
        f"{kind}_{at}": f"CAST(IF(id = {at}, 'NaN', '4') AS {kind})"
        for kind in ("float", "double")
        for at in (0, 1, 49_999)
    }
    columns = with_nan | {"plain": "CAST(id AS double)", "nulls": "CAST(NULL AS double)"}
    rows = spark.range(50_000, numPartitions=1)
    rows.selectExpr(*(f"{sql} AS {name}" for name, sql in columns.items())).write.parquet(
        str(tmp_path / "t")
    )
    (file,) = (tmp_path / "t").glob("*.parquet")
    assert leaves_that_may_hide_nan(pq.read_metadata(file)) == with_nan.keys()
