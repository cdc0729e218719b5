"""Tables with each of the things that Spark can do to one."""

import pyarrow.parquet as pq

from tests.spark.tables import COLUMNS


def _edit(table):
    table.append(0, 12, files=2)
    table.sql("DELETE FROM THIS WHERE id IN (1, 7)")
    table.sql("UPDATE THIS SET n = 100 WHERE id = 4")
    table.merge(10, 14)


def rewritten(table):
    table.create("PARTITIONED BY (area)")
    _edit(table)
    table.sql("OPTIMIZE THIS")
    table.sql("DELETE FROM THIS WHERE area IS NULL")
    table.append(20, 23)


def replaced(table, **settings):
    def overwrite(source, **options):
        source.alias("s").write.format("delta").mode("overwrite").options(**options).save(
            str(table)
        )

    table.create(**settings)
    table.append(0, 9)
    overwrite(table.source(11, 13), replaceUsing="area")  # One of its keys is null.
    overwrite(table.source(14, 15), replaceOn="t.area <=> s.area", targetAlias="t")
    overwrite(table.source(0, 0), replaceUsing="area")
    overwrite(table.source(0, 0), replaceOn="t.id = s.id", targetAlias="t")
    table.append(20, 22)


def replaced_with_vectors(table):
    replaced(table, enableDeletionVectors="true")


def vectors(table):
    table.create(enableDeletionVectors="true")
    _edit(table)
    table.sql("DELETE FROM THIS WHERE id = 2")
    table.sql("RESTORE THIS VERSION AS OF 2")
    table.sql("OPTIMIZE THIS")
    table.sql("VACUUM THIS")
    table.sql("DELETE FROM THIS WHERE id = 3")
    assert list(table.root.glob("deletion_vector_*"))


def sidecars(table):
    settings = {"checkpoint_writeStatsAsJson": "false", "checkpoint_writeStatsAsStruct": "true"}
    table.create(
        checkpointPolicy="v2", checkpointInterval=3, enableDeletionVectors="true", **settings
    )
    with table.configured("spark.databricks.delta.checkpoint.partSize", "1"):
        _edit(table)
    assert len(list(table.root.glob("_delta_log/_sidecars/*.parquet"))) > 1


def shredded(table):
    table.create(columns=f"{COLUMNS}, v VARIANT", enableVariantShredding="true")
    document = 'parse_json(concat(\'{"a": \', id, \', "b": "x"}\')) AS v'
    table.append(0, 6, document)
    table.append(6, 9, document)
    table.sql("DELETE FROM THIS WHERE id = 1")
    assert any(
        "typed_value" in str(pq.read_metadata(f).schema) for f in table.root.glob("*.parquet")
    )


def clustered(table):
    table.create("CLUSTER BY (n)", enableRowTracking="true", enableDeletionVectors="true")
    _edit(table)
    table.sql("OPTIMIZE THIS")
    table.append(20, 23)


def iceberg_v2(table):
    table.create("PARTITIONED BY (area)", enableIcebergCompatV2="true", columnMapping_mode="name")
    table.append(0, 6)
    table.sql("DELETE FROM THIS WHERE id = 1")


def iceberg_v3(table):
    table.create(
        enableIcebergCompatV3="true", enableDeletionVectors="true", columnMapping_mode="id"
    )
    _edit(table)
    assert list(table.root.glob("deletion_vector_*"))


def upgraded(table):
    table.create()
    table.append(0, 6)
    table.set(enableInCommitTimestamps="true")
    table.append(6, 9)
    table.set(enableDeletionVectors="true")
    table.sql("DELETE FROM THIS WHERE id = 1")
    table.append(9, 12)


HISTORIES = {
    write.__name__: write
    for write in (
        *(rewritten, replaced, replaced_with_vectors, vectors, sidecars, shredded, clustered),
        *(iceberg_v2, iceberg_v3, upgraded),
    )
}
PLAIN = ("rewritten", "replaced")
"""Those that the parquet response format can carry."""
