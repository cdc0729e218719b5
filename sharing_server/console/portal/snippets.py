"""Programs that read one table, as they are, beside the recipient's profile file."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from sharing_server.scan.reader import Engine

USUAL_TOOLS = ("pandas", "Polars", "DuckDB", "Spark")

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
    names: tuple[str, str, str], file: str, able: Collection[str], *, is_oauth: bool
) -> list[Snippet]:
    """Gives a program for each tool that reads the table of these names with a profile's `file`.

    `able` has the kinds of client that can read the table, as `readability` names them.
    """
    snippets = {each.tool: each for each in _by_python(names, file) if "Python" in able}
    # A verdict with exceptions has their names.
    verdict = next((each for each in able if each.startswith(Engine.ICEBERG.value)), None)
    for each in _by_iceberg(names, file, is_oauth):
        # DuckDB makes a secret's name of a table's, and does not escape it.
        is_misquoted = each.tool == "DuckDB" and '"' in "".join(names)
        if verdict is not None and each.tool not in verdict and not is_misquoted:
            snippets[each.tool] = each
    # Spark's connector cannot be told a name with a character that its URL is split at.
    if "Spark" in able and not re.search("[.#]", "".join(names)):
        code = _SPARK.format(url=f"{file}#{'.'.join(names)}", version=_CONNECTOR_VERSION)
        snippets["Spark"] = Snippet("Spark", "pyspark==4.1.*", code)
    return [snippets[tool] for tool in (*USUAL_TOOLS, "PyIceberg") if tool in snippets]


def _by_python(names: tuple[str, str, str], file: str) -> list[Snippet]:
    # The client splits at # and at periods, and then puts the names in a URL as they are.
    escaped = (re.sub(r"[.#%?\\]", lambda found: f"%{ord(found[0]):02X}", name) for name in names)
    frame = f"delta_sharing.load_as_pandas({file + '#' + '.'.join(escaped)!r})"
    program = "import delta_sharing\nimport {0}\n\nrows = {0}.{1}({2})\nprint(rows)".format
    return [
        Snippet("pandas", "delta-sharing", f"import delta_sharing\n\nrows = {frame}\nprint(rows)"),
        Snippet("Polars", "delta-sharing polars", program("polars", "from_pandas", frame)),
        Snippet("DuckDB", "delta-sharing duckdb", program("duckdb", "from_df", frame)),
    ]


def _by_iceberg(names: tuple[str, str, str], file: str, is_oauth: bool) -> list[Snippet]:
    share, schema, table = names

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
        snippet("PyIceberg", "pyiceberg pyarrow", catalog, *load, "rows = table.scan().to_arrow()"),
    ]


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote
