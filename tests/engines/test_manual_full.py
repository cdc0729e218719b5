"""The recipients' page and the README's query work as they are written."""

import json
import re
from pathlib import Path

import duckdb

from tests.support.engines import duck
from tests.support.manual import examples, reading_examples, shared_as_in_the_manual
from tests.support.processes import eventually

TESTED_ELSEWHERE = "spark|boto3|s3fs"
"""See tests/spark and tests/doors/s3/test_clients_full.py."""


def test_every_snippet(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared_as_in_the_manual(start, tmp_path)
    first, *snippets = reading_examples()
    exec(first, names := {})
    with duck() as connection:
        monkeypatch.setattr(duckdb, "sql", connection.sql)
        for snippet in (each for each in snippets if not re.search(TESTED_ELSEWHERE, each)):
            exec(snippet, names)
            assert len(names.pop("rows")) == 3, snippet
        connection.sql("DETACH sales")


def test_the_readme(start, tmp_path):
    demo = start("demo", "--port", 0)
    eventually((profile := Path(tmp_path, "profiles/demo.share")).exists)
    (sql,) = examples("README.md", "sql")
    sql = sql.replace("8080", str(demo.port)).replace(
        "THE_BEARER_TOKEN", json.loads(profile.read_text())["bearerToken"]
    )
    with duck() as connection:
        assert connection.sql(sql).fetchall()
        connection.sql("DETACH demo")
