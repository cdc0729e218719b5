"""Iceberg tables that Spark writes, and histories of them. Each `yield` is a state to compare."""

from pathlib import Path
from uuid import uuid4

from tests.support.iceberg_sources import IcebergLake

MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}
COLUMNS = "id INT, tenant STRING, at TIMESTAMP, amount DECIMAL(9,2), email STRING"


def hadoop_lake(spark, folder):
    """Makes the lake whose warehouse is Spark's catalog `hadoop`. A session can have only one."""
    lake = IcebergLake(folder)
    catalog = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "hadoop"}
    for key, value in (catalog | {".warehouse": lake.warehouse, ".cache-enabled": "false"}).items():
        spark.conf.set(f"spark.sql.catalog.hadoop{key}", value)
    return lake


class SparkIceberg:
    """A table of the Hadoop catalog `hadoop`, whose commits an `IcebergLake` is then told of."""

    def __init__(self, spark, lake, name):
        self.spark, self.lake, self.name = spark, lake, name
        self.full_name = f"hadoop.db.{name}"
        self.root = Path(lake.warehouse, "db", name)
        self.iceberg = spark._jvm.org.apache.iceberg

    def create(self, version=2, columns=COLUMNS, partitions="", **properties):
        pairs = {"format-version": version, **properties}.items()
        clause = ", ".join(f"'{key}' = '{value}'" for key, value in pairs)
        partitions = partitions and f"PARTITIONED BY ({partitions})"
        self.sql(f"CREATE TABLE $t ({columns}) USING iceberg {partitions} TBLPROPERTIES ({clause})")

    def sql(self, *statements):
        for statement in statements:
            self.spark.sql(statement.replace("$t", self.full_name)).collect()

    def call(self, procedure, *arguments):
        listed = ", ".join([f"table => 'db.{self.name}'", *arguments])
        self.sql(f"CALL hadoop.system.{procedure}({listed})")

    def insert(self, start, stop, more="", tenant="elt(id % 3 + 1, 'a', 'b/c d', NULL)"):
        self.sql(
            f"INSERT INTO $t SELECT id, {tenant.replace('id %', 'int(id) %')}, "
            "timestamp_micros(1700000000123456 + id * 20000000000), id / 4, concat('secret', id)"
            f"{more} FROM range({start}, {stop}, 1, 1)"
        )

    def read(self):
        return self.spark.table(self.full_name)

    def publish(self):
        version = (self.root / "metadata/version-hint.text").read_text().strip()
        (path,) = self.root.glob(f"metadata/v{version}.*metadata.json")
        self.lake.point(self.name, path)

    @property
    def java(self):
        return self.iceberg.spark.Spark3Util.loadIcebergTable(
            self.spark._jsparkSession, self.full_name
        )

    @property
    def snapshot_id(self):
        return self.java.currentSnapshot().snapshotId()

    def expire(self):
        self.java.expireSnapshots().expireOlderThan(2**62).cleanExpiredMetadata(True).commit()

    def delete_equal(self, columns, rows, partition=None):
        """Commits an equality delete file, as Flink would. Spark itself only reads those."""
        table, gateway = self.java, self.spark.sparkContext._gateway
        names = gateway.new_array(gateway.jvm.String, len(columns))
        ids = gateway.new_array(gateway.jvm.int, len(columns))
        for place, name in enumerate(columns):
            names[place], ids[place] = name, table.schema().findField(name).fieldId()
        schema = table.schema().select(names)
        spec = table.spec() if partition else table.specs()[0]
        values = None
        if partition:
            values = self.iceberg.data.GenericRecord.create(spec.partitionType())
            values.set(0, partition)
        path = table.io().newOutputFile(f"{table.location()}/data/{uuid4()}-deletes.parquet")
        file = self.iceberg.encryption.EncryptedFiles.plainAsEncryptedOutput(path)
        builder = self.iceberg.formats.FormatModelRegistry.equalityDeleteWriteBuilder(
            self.iceberg.FileFormat.PARQUET, self.iceberg.data.Record._java_lang_class, file
        )
        writer = builder.schema(schema).spec(spec).partition(values).equalityFieldIds(ids).build()
        for row in rows:
            writer.write(self._record(schema.asStruct(), row))
        writer.close()
        table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()

    def _record(self, struct, values):
        record = self.iceberg.data.GenericRecord.create(struct)
        for field, value in zip(struct.fields(), values, strict=True):
            is_struct = isinstance(value, tuple)
            record.setField(field.name(), self._record(field.type(), value) if is_struct else value)
        return record

    def add_with_default(self, name, kind, value, parent=None):
        kind = self.iceberg.types.Types.fromPrimitiveString(kind)
        default = self.iceberg.expressions.Expressions.lit(value).to(kind)
        self.java.updateSchema().addColumn(parent, name, kind, None, default).commit()


def version_1(t):
    t.create(1, partitions="tenant", **{"write.manifest.compression-codec": "snappy"})
    yield
    t.insert(0, 9)
    yield
    t.sql("DELETE FROM $t WHERE id IN (1, 3)")
    yield
    t.java.updateSpec().removeField("tenant").commit()
    t.insert(9, 12)
    yield
    t.sql(
        "ALTER TABLE $t SET TBLPROPERTIES ('format-version' = 2, "
        "'write.delete.mode' = 'merge-on-read')"
    )
    t.sql("DELETE FROM $t WHERE id IN (4, 10)")
    yield


def position_deletes(t):
    coarse = {"write.delete.granularity": "partition", "write.metadata.compression-codec": "gzip"}
    t.create(2, partitions="tenant", **MERGE_ON_READ, **coarse)
    t.insert(0, 12)
    t.insert(12, 24)
    t.sql("DELETE FROM $t WHERE id IN (0, 12, 13)")
    yield
    before = t.snapshot_id
    t.sql("UPDATE $t SET email = 'secret!' WHERE id IN (3, 4, 15)")
    yield
    t.call("rollback_to_snapshot", f"snapshot_id => {before}")
    yield
    t.sql("ALTER TABLE $t SET TBLPROPERTIES ('format-version' = 3)", "DELETE FROM $t WHERE id = 6")
    yield
    t.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    yield


def vectors(t):
    t.create(
        3,
        partitions="days(at), bucket(2, id)",
        **MERGE_ON_READ,
        **{"write.manifest.compression-codec": "zstd"},
    )
    t.insert(0, 12)
    yield
    t.sql("DELETE FROM $t WHERE id % 5 = 0")
    t.sql(
        "MERGE INTO $t t USING (SELECT * FROM range(9, 14)) s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET amount = 7"
        " WHEN NOT MATCHED THEN INSERT (id, tenant, at, amount, email) VALUES (s.id, "
        "'a', NULL, 1, '')"
    )
    yield
    t.java.updateSpec().addField("tenant").removeField("id_bucket").commit()
    t.insert(20, 26)
    t.sql("DELETE FROM $t WHERE id IN (2, 21)")
    t.expire()
    yield


def equality_deletes(t):
    t.create(2, f"{COLUMNS}, who STRUCT<name: STRING, age: INT>", **MERGE_ON_READ)
    who = ", if(id = 7, NULL, named_struct('name', 'n', 'age', id))"
    t.insert(0, 12, who)
    t.delete_equal(["id"], [[1], [2], [99]])
    yield
    t.insert(1, 3, who)  # Rows that come after a delete stay.
    t.delete_equal(["id", "tenant"], [[5, None], [3, "a"], [4, "a"]])
    yield
    t.java.updateSpec().addField("tenant").commit()
    t.insert(12, 24, who)
    t.delete_equal(["id"], [[12], [13], [6]], partition="a")
    t.delete_equal(["id"], [[14]])
    t.sql("DELETE FROM $t WHERE id = 15")
    yield
    t.delete_equal(["who.age"], [[(9,)], [(None,)]])
    t.delete_equal(["email"], [["secret8"]])
    t.sql("ALTER TABLE $t ALTER COLUMN id TYPE BIGINT", "ALTER TABLE $t RENAME COLUMN at TO seen")
    yield


def schema_changes(t):
    nested = (
        "who STRUCT<name: STRING, score: FLOAT>, tags ARRAY<STRUCT<k: INT>>, m MAP<STRING, INT>"
    )
    values = ", struct('n', 1.5), array(struct(int(id))), map('k', 1)"
    t.create(2, f"{COLUMNS}, {nested}", "tenant")
    t.insert(0, 3, values)
    yield
    t.sql("ALTER TABLE $t ADD COLUMN note STRING")
    t.insert(3, 6, f"{values}, 'first'")
    yield
    t.sql(
        "ALTER TABLE $t RENAME COLUMN note TO remark",
        "ALTER TABLE $t RENAME COLUMN who.name TO nick",
    )
    t.sql("ALTER TABLE $t RENAME COLUMN tags.element.k TO j")
    t.insert(6, 9, f"{values}, 'second'")
    yield
    t.sql("ALTER TABLE $t ADD COLUMN note STRING")
    t.insert(9, 12, f"{values}, 'third', 'other'")
    yield
    t.sql("ALTER TABLE $t DROP COLUMN note", "ALTER TABLE $t ADD COLUMN `a b` INT")
    t.insert(12, 15, f"{values}, 'fourth', 1")
    yield
    for change in (
        "id TYPE BIGINT",
        "amount TYPE DECIMAL(20,2)",
        "who.score TYPE DOUBLE",
        "m.value TYPE BIGINT",
    ):
        t.sql(f"ALTER TABLE $t ALTER COLUMN {change}")
    t.insert(15, 18, f"{values}, 'fifth', 2")
    yield


def default_values(t):
    t.create(3, f"{COLUMNS}, who STRUCT<name: STRING>", **MERGE_ON_READ)
    t.insert(0, 6, ", struct('n')")
    t.sql("DELETE FROM $t WHERE id = 1")
    yield
    t.add_with_default("country", "string", "NL")
    t.add_with_default("since", "date", "2020-02-29")
    t.add_with_default("rate", "double", 1.5)
    yield
    t.insert(6, 9, ", struct('m'), NULL, date '2021-01-01', 2")
    t.sql("DELETE FROM $t WHERE id IN (2, 7)")
    yield
    t.add_with_default("level", "int", 3, parent="who")
    yield


def imported_files(t):
    t.create(2, "id INT, email STRING, tenant STRING", "tenant", **MERGE_ON_READ)
    rows = t.spark.range(6).selectExpr(
        "int(id) id", "concat('secret', id) email", "if(id < 3, 'a', 'b') tenant"
    )
    rows.coalesce(1).write.partitionBy("tenant").parquet(str(t.root / "old"))
    t.call("add_files", f"source_table => '`parquet`.`{t.root}/old`'")
    yield
    t.sql("DELETE FROM $t WHERE id = 1", "INSERT INTO $t VALUES (9, 'secret', '')")
    yield
    t.sql("ALTER TABLE $t ADD COLUMN n INT", "ALTER TABLE $t RENAME COLUMN n TO m")
    yield


def every_type(t):
    t.create(
        2,
        "id INT, tenant STRING, email STRING, b BOOLEAN, f FLOAT, d DATE, "
        "n TIMESTAMP_NTZ, y BINARY",
        "b, d, truncate(2, email)",
    )
    first = (
        "true, float('nan'), date '1500-01-01', timestamp_ntz '1969-12-31 23:59:59.999999', x'00ff'"
    )
    t.sql(
        f"INSERT INTO $t VALUES (1, 'a', repeat('é', 99), {first}), (2, 'a', '', "
        "NULL, 0.5, NULL, NULL, NULL)"
    )
    yield
    types = t.iceberg.types.Types
    t.java.updateSchema().addColumn("u", types.UUIDType.get()).addColumn(
        "x", types.FixedType.ofLength(2)
    ).commit()
    t.sql(
        f"INSERT INTO $t VALUES (3, 'a', 'e', {first}, "
        "'f79c3e09-677c-4bbd-a479-3f349cb785e7', x'0102')"
    )
    yield


def replaced(t):
    t.create()
    t.insert(0, 3)
    yield
    t.sql("REPLACE TABLE $t USING iceberg AS SELECT 5 AS id, 'a' AS tenant, 1 AS email, 'x' AS at")
    yield


ICEBERG_HISTORIES = {
    each.__name__: each
    for each in (
        *(version_1, position_deletes, vectors, equality_deletes, schema_changes),
        *(default_values, imported_files, every_type, replaced),
    )
}
