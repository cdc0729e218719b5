"""Spark, `deltalake` and pyarrow take turns at one table, which is shared under every policy."""

import os
from random import Random

import pyarrow.parquet as pq
import pytest

from tests.spark.tables import SparkTable
from tests.support.histories import by_deltalake, by_pyarrow, random_rows, write_history
from tests.support.policies import require_shown, under_every_policy
from tests.support.rows import rows_of

OPERATIONS = [
    "INSERT INTO THIS BY NAME SELECT * FROM parquet.`{source}`",
    "DELETE FROM THIS WHERE id % 3 = {n}",
    "UPDATE THIS SET n = 7 WHERE id % 3 = {n}",
    "MERGE INTO THIS t USING parquet.`{source}` s ON t.id = s.id "
    "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    "OPTIMIZE THIS",
]


@pytest.mark.parametrize("seed", range(int(os.getenv("RANDOM_HISTORIES", "8")) // 4))
def test_mixed_writers_under_every_policy(spark, serve, tmp_path, seed):
    random, table = Random(seed), SparkTable(spark, tmp_path / "t")
    server = serve(under_every_policy(table.root), rewriteLocation="copies")

    def by_spark(random, root, step):
        source = tmp_path / f"{step}.parquet"
        operation = random.choice(OPERATIONS)
        ids = [step * 10, step * 10 + 1, *([step * 10 - 9, 2] if "MERGE" in operation else [])]
        pq.write_table(random_rows(random, ids), source)
        table.sql(operation.format(source=source, n=random.randrange(3)))

    def check_latest():
        expected = rows_of(table.read().toArrow())
        require_shown(server.rows, expected, use_delta_format=random.random() < 0.5)

    writers = (by_deltalake, by_spark, by_pyarrow)
    write_history(random, table.root, check_latest, writers, partitions=["rank"])
    table.set(enableDeletionVectors="true")  # From here on, `deltalake` cannot write.
    for step in range(11, 16):
        by_spark(random, table.root, step)
        check_latest()
    changes = table.read(readChangeFeed=True, startingVersion=0).drop("_commit_timestamp")
    for use_delta_format in (False, True):
        options = {"starting_version": 0, "use_delta_format": use_delta_format}
        require_shown(server.change_rows, rows_of(changes.toArrow()), **options)


def test_a_doubled_slash_in_the_log_means_the_file_that_spark_reads(table, serve):
    table.create("PARTITIONED BY (n)")
    table.append(0, 2)
    commit = table.root / f"_delta_log/{1:020}.json"
    commit.write_text(commit.read_text().replace("/part-", "//part-"))
    for checksum in table.root.glob("_delta_log/*.crc"):
        checksum.unlink()
    table.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    assert all("//part-" in line for line in commit.read_text().splitlines() if '"add"' in line)
    assert serve({"t": table}).rows() == rows_of(table.read().toArrow()) != []
