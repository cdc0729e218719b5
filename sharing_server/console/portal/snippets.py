"""Programs that read one table, as they are, beside the recipient's profile file."""

import re
from dataclasses import dataclass

_SPARK = """from pyspark.sql import SparkSession

spark = (
    SparkSession.builder
    .config("spark.jars.packages", "io.delta:delta-sharing-spark_4.1_2.13:{version}")
    .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
    .config("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
    .getOrCreate()
)
rows = spark.read.format("deltaSharing").option("responseFormat", "delta").load({url!r})
rows.show()"""
_CONNECTOR_VERSION = "4.4.0"
_BEARER = 'token = profile["bearerToken"]'
_OAUTH = """client = profile["clientId"], profile["clientSecret"]
reply = requests.post(profile["tokenEndpoint"], {"grant_type": "client_credentials"}, auth=client)
token = reply.json()["access_token"]"""


@dataclass(frozen=True)
class Snippet:
    """A program for one tool. It holds no secret."""

    tool: str
    packages: str
    code: str


def snippets_for(
    names: tuple[str, str, str], recipient: str, *, is_oauth: bool, has_iceberg: bool
) -> list[Snippet]:
    """Gives a program for each tool that reads the table of these names."""
    share, schema, table = names
    file = re.sub(r"[^\w.-]", "_", recipient) + ".share"
    url = f"{file}#{'.'.join(names)}"
    frame = f"delta_sharing.load_as_pandas({url!r})"
    pandas = Snippet(
        "pandas", "delta-sharing", f"import delta_sharing\n\nrows = {frame}\nprint(rows)"
    )
    spark = Snippet("Spark", "pyspark==4.1.*", _SPARK.format(url=url, version=_CONNECTOR_VERSION))
    if not has_iceberg:
        through_pandas = (
            "import delta_sharing\nimport {0}\n\nrows = {0}.{1}({2})\nprint(rows)".format
        )
        polars = Snippet(
            "Polars", "delta-sharing polars", through_pandas("polars", "from_pandas", frame)
        )
        duckdb = Snippet(
            "DuckDB", "delta-sharing duckdb", through_pandas("duckdb", "from_df", frame)
        )
        return [pandas, polars, duckdb, spark]

    def snippet(tool: str, packages: str, imports: str, *lines: str) -> Snippet:
        head = ["import json", "", *(["import requests"] if is_oauth else []), imports, ""]
        head += [f"with open({file!r}) as file:", "    profile = json.load(file)"]
        head += [_OAUTH if is_oauth else _BEARER, 'uri = profile["endpoint"] + "/iceberg"']
        if is_oauth:
            packages += " requests"
        return Snippet(tool, packages, "\n".join([*head, *lines, "print(rows)"]))

    catalog = "from pyiceberg.catalog.rest import RestCatalog"
    load = (
        f'catalog = RestCatalog("shared", uri=uri, warehouse={share!r}, token=token)',
        f"table = catalog.load_table({(schema, table)!r})",
    )
    attach = f"ATTACH {_quoted(share, chr(39))} AS shared "
    query = f"FROM shared.{_quoted(schema, chr(34))}.{_quoted(table, chr(34))}"
    return [
        pandas,
        snippet(
            "Polars",
            "polars pyiceberg pyarrow",
            f"import polars\n{catalog}",
            *load,
            "rows = polars.scan_iceberg(table).collect()",
        ),
        snippet(
            "DuckDB",
            "duckdb",
            "import duckdb",
            "options = f\"(TYPE iceberg, ENDPOINT '{uri}', TOKEN '{token}')\"",
            f"duckdb.sql({attach!r} + options)",
            f"rows = duckdb.sql({query!r})",
        ),
        spark,
        snippet("PyIceberg", "pyiceberg pyarrow", catalog, *load, "rows = table.scan().to_arrow()"),
    ]


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote
