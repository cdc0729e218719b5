"""The portal offers only code that runs, whatever a table's name and types."""

import re
import shutil
from html import unescape

import duckdb
import pyarrow as pa

from tests.support.administered import table_path
from tests.support.engines import duck
from tests.support.odd_types import with_odd_type
from tests.support.pages import portal_of

ALL = {"pandas", "Polars", "DuckDB", "Spark", "PyIceberg"}
TOOLS = {
    "open.d.narrow_keys": ALL,
    "acme.prod.d.narrow_keys": ALL - {"Spark"},
    "open.d.q#1": ALL - {"Spark"},
    "open.d.a?b%41'\"é": ALL,
    "open.d.variant": ALL - {"PyIceberg"},
    "acme.prod.d.variant": ALL - {"PyIceberg", "Spark"},
    "open.d.nested_variant": ALL - {"PyIceberg"},
    "open.d.interval": {"Spark"},
}


def test_each_snippet_that_is_offered_runs(administered, monkeypatch):
    server, acme = administered.serve_sales(rewriteLocation="copies")
    for share in ("open", "acme.prod"):
        server.admin.put(f"/shares/{share}")
    server.admin.patch("/recipients/acme", shares=["open", "acme.prod"])
    for number, name in enumerate(TOOLS):
        kind = last if (last := name.rpartition(".")[2]).isidentifier() else "narrow_keys"
        log = with_odd_type(administered.folder / f"lake/{number}", kind)
        server.admin.put(table_path(name), location=str(log))
    shutil.copy(acme.profile, administered.folder / "acme.share")
    monkeypatch.chdir(administered.folder)

    portal, offered, failures = portal_of(acme), {}, []
    with duck() as connection:
        monkeypatch.setattr(duckdb, "sql", connection.sql)
        for name in TOOLS:
            html = portal.open("code", name=name).reply.text
            snippets = dict(re.findall('code for (\\w+)"><code>(.*?)</code>', html, re.DOTALL))
            offered[name] = {*snippets}
            for tool in snippets.keys() - {"Spark"}:  # tests/spark/connector runs that.
                try:
                    exec(unescape(snippets[tool]), names := {})
                    assert pa.table(names["rows"])["id"].to_pylist() == [1]
                except Exception as error:
                    failures.append((name, tool, str(error)[:200]))
                connection.sql("DETACH DATABASE IF EXISTS shared")
    assert failures == []
    assert offered == TOOLS
