"""Engines read a view through the Iceberg catalog and the S3 gateway, also once its SQL changes."""

import pyarrow as pa
import pytest
import yaml
from deltalake import write_deltalake

from tests.support.engines import read
from tests.support.processes import eventually
from tests.support.rows import rows_of
from tests.support.servers import config_of
from tests.support.views import view_of

ENGINES = ("pyiceberg_catalog", "duckdb_catalog", "deltalake_gateway", "duckdb_gateway")


@pytest.mark.parametrize("policy", [{}, {"rowFilter": "n > 1", "hideColumns": ["secret"]}])
def test_engines_get_the_rows_of_the_sql_in_force(serve, tmp_path, policy):
    write_deltalake(source := tmp_path / "t", pa.table({"k": [*"aabccc"]}))
    sql = "SELECT k, count(*) AS n, 'x' AS secret FROM t {} GROUP BY k"

    def tables(condition):
        return {"t": view_of(sql.format(condition), {"t": source}, partitionBy=["k"]) | policy}

    def require(**counts):
        rows = [{"k": k, "n": n} for k, n in counts.items() if n > 1 or not policy]
        expected = rows_of(rows if policy else [row | {"secret": "x"} for row in rows])
        for engine in ENGINES:
            assert rows_of(read(engine, server)) == expected, engine

    server = serve(tables(""))
    require(a=2, b=1, c=3)
    (tmp_path / "config-0.yaml").write_text(yaml.safe_dump(config_of(tables("WHERE k <> 'a'"))))
    eventually(lambda: server.version().version == 1)
    require(b=1, c=3)
    for engine in ENGINES:
        with pytest.raises(Exception):  # noqa: B017 - Each engine has its own.
            assert len(read(engine, server, version=0))
