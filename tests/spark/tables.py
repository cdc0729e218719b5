"""Writing a table with Spark, and reading rows in a form that can be compared."""

import json
from contextlib import contextmanager

from pyspark.sql import functions as F

COLUMNS = "id BIGINT, area STRING, n INT"


class SparkTable:
    def __init__(self, spark, root):
        self.spark, self.root = spark, root

    def __str__(self):
        return str(self.root)

    def sql(self, statement):
        return self.spark.sql(statement.replace("THIS", f"delta.`{self}`")).collect()

    def create(self, layout="", columns=COLUMNS, **settings):
        settings = {"delta.enableChangeDataFeed": "true"} | _properties(settings)
        self.sql(f"CREATE TABLE THIS ({columns}) USING delta {layout} {_clause(settings)}")

    def set(self, **settings):
        self.sql(f"ALTER TABLE THIS SET {_clause(_properties(settings))}")

    def source(self, start, end, *more, files=1):
        area = "element_at(array('north', 'a b%', null), int(id % 3) + 1) AS area"
        return self.spark.range(start, end, 1, files).selectExpr("id", area, "int(id) AS n", *more)

    def append(self, start, end, *more, files=1):
        self.source(start, end, *more, files=files).write.format("delta").mode("append").save(
            str(self)
        )

    def merge(self, start, end):
        self.source(start, end).createOrReplaceTempView("source")
        self.sql(
            "MERGE INTO THIS t USING source s ON t.id = s.id "
            "WHEN MATCHED AND t.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = -s.n "
            "WHEN NOT MATCHED THEN INSERT *"
        )

    @contextmanager
    def configured(self, key, value):
        before = self.spark.conf.getAll.get(key)
        self.spark.conf.set(key, value)
        try:
            yield
        finally:
            self.spark.conf.unset(key) if before is None else self.spark.conf.set(key, before)

    @property
    def latest(self):
        return max(int(path.name[:20]) for path in self.root.glob("_delta_log/*.json"))

    def time_of(self, version):
        history = self.spark.sql(f"DESCRIBE HISTORY delta.`{self}`").where(f"version = {version}")
        return history.selectExpr("string(timestamp)").first()[0]

    def read(self, **options):
        return self.spark.read.format("delta").options(**options).load(str(self))

    def stream(self, **options):
        return self.spark.readStream.format("delta").options(**options).load(str(self))


@contextmanager
def read_leniently(table):
    """For the corpus."""
    with (
        # One table's log compactions are not reconciled, and would make Spark repeat rows.
        table.configured("spark.databricks.delta.deltaLog.minorCompaction.useForReads", "false"),
        # One widens a byte to a decimal(4,1), which only a preview of the feature allowed.
        table.configured(
            "spark.databricks.delta.typeWidening.bypassUnsupportedTypeChangeCheck", "true"
        ),
        table.configured(
            "spark.sql.parquet.enableVectorizedReader", table.root.name != "type-widening"
        ),
    ):
        yield table.read()


def collected(frame):
    """Sorted rows. Commit times become milliseconds, as they are in the parquet format."""
    if dict(frame.dtypes).get("_commit_timestamp") == "timestamp":
        frame = frame.withColumn("_commit_timestamp", F.unix_millis("_commit_timestamp"))
    texts = frame.select(F.to_json(F.struct(*sorted(frame.columns)), {"ignoreNullFields": "false"}))
    return sorted((json.loads(text) for (text,) in texts.collect()), key=repr)


def _properties(settings):
    return {f"delta.{key.replace('_', '.')}": value for key, value in settings.items()}


def _clause(settings):
    return "TBLPROPERTIES ({})".format(", ".join(f"'{k}' = '{v}'" for k, v in settings.items()))
