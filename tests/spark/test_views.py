"""Views give Spark's names, types and values. Spark reads the same rows from Parquet files."""

import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sharing_server.derived.views.failures import ViewFailure
from sharing_server.derived.views.on_spark import SESSION_SETTINGS
from tests.spark import view_cases as cases
from tests.support.views import Views, exact_rows, tpch, tpch_queries


class Oracle:
    """The same tables in Spark and under views."""

    def __init__(self, spark, folder, tables):
        self.spark, self.views = spark.newSession(), Views(folder)
        for name, value in (SESSION_SETTINGS | {"spark.sql.adaptive.enabled": "false"}).items():
            self.spark.conf.set(name, value)
        self.sources = {name: folder / name for name in tables}
        for name, rows in tables.items():
            write_deltalake(folder / name, rows)
            pq.write_table(rows, folder / f"{name}.parquet")
            self.spark.read.parquet(str(folder / f"{name}.parquet")).createOrReplaceTempView(name)

    async def compare(self, sql, *, is_settled=True):
        """Compares with Spark on the SQL as it is typed, and on what a job would give Spark."""
        plan, ours = (
            await self.views.plan(sql, self.sources),
            await self.views.rows(sql, self.sources),
        )
        edited = plan.translation.spark_sql
        texts = [sql] if is_settled else []
        texts += [edited] if edited.split() != sql.strip().rstrip(";").split() else []
        assert texts
        for frame in map(self.spark.sql, texts):
            assert columns_of(plan.layout.result.in_delta) == columns_of(frame.schema.jsonValue())
            theirs = frame.toArrow()
            for index, name in enumerate(ours.schema.names):
                assert exact_rows(ours.select([0, index])) == exact_rows(
                    theirs.select([0, index])
                ), name
            assert exact_rows(ours) == exact_rows(theirs)
        return ours


def columns_of(kind):
    """A type's JSON, without what it says of nulls."""
    if isinstance(kind, list):
        return [*map(columns_of, kind)]
    if isinstance(kind, dict):
        wanted = (key for key in kind if "null" not in key.lower() and key != "metadata")
        return {key: columns_of(kind[key]) for key in wanted}
    return kind


@pytest.fixture(scope="module")
def oracle(spark, tmp_path_factory):
    return Oracle(spark, tmp_path_factory.mktemp("views"), cases.tables())


@pytest.mark.parametrize("topic", cases.EXPRESSIONS)
async def test_expressions(oracle, topic):
    columns = (f"{each} AS c{n}" for n, each in enumerate(cases.EXPRESSIONS[topic]))
    await oracle.compare(f"SELECT id, {', '.join(columns)} FROM t")


@pytest.mark.parametrize("sql", cases.QUERIES, ids=range(len(cases.QUERIES)))
async def test_queries(oracle, sql):
    await oracle.compare(sql)


@pytest.mark.parametrize("sql", cases.UNSETTLED, ids=range(len(cases.UNSETTLED)))
async def test_both_engines_settle_on_one_result(oracle, sql):
    await oracle.compare(sql, is_settled=False)


async def test_a_float_sum_is_within_rounding_of_sparks(oracle):
    sql = "SELECT sum(abs(x) / 7) AS total, avg(f) AS mean FROM t"
    [ours] = (await oracle.views.rows(sql, oracle.sources)).to_pylist()
    assert ours == pytest.approx(oracle.spark.sql(sql).first().asDict(), rel=1e-14)


@pytest.mark.parametrize("expression", cases.FAILING)
async def test_what_fails_in_spark_fails(oracle, expression):
    sql = f"SELECT {expression} AS c FROM t"
    frame = oracle.spark.sql(sql)
    with pytest.raises((PySparkException, Py4JJavaError)):
        frame.collect()
    with pytest.raises(ViewFailure) as failed:
        await oracle.views.rows(sql, oracle.sources)
    assert "Binder" not in failed.value.detail and "Parser" not in failed.value.detail


async def test_tpch(spark, tmp_path):
    with tpch() as connection:
        connection.sql("CALL dbgen(sf=0.01)")
        names = [name for (name,) in connection.sql("SHOW TABLES").fetchall()]
        tables = {name: connection.sql(f"FROM {name}").to_arrow_table() for name in names}
        queries = tpch_queries(connection)
    oracle = Oracle(spark, tmp_path, tables)
    # At this scale no part is of the brand and in the box that query 17 asks for.
    queries[17] = queries[17].replace("'MED BOX'", "'LG BOX'")
    results = [await oracle.compare(sql) for sql in queries.values()]
    assert len(results) == 22 and all(rows[0][0].is_valid for rows in results)
