"""docs/erasure.md, step by step, on a table that Spark keeps with deletion vectors."""

import json
import os
import shlex
import time
from pathlib import Path
from unittest.mock import ANY

import yaml

from tests.support.erasure import found, prove
from tests.support.manual import examples
from tests.support.processes import run
from tests.support.rows import column
from tests.support.servers import config_of

PAGE, PERSON = "docs/erasure.md", "ada@example.com"


def test_from_delete_to_proof(table, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.root = tmp_path / "lake/people"
    table.create(columns="id BIGINT, email STRING, pin INT", enableDeletionVectors="true")
    table.spark.createDataFrame(
        [(1, PERSON, 1), (2, "bo@example.com", 2)], "id BIGINT, email STRING, pin INT"
    ).coalesce(1).write.format("delta").mode("append").save(str(table))
    table.set(checkpointInterval="1")
    config = config_of(
        {"people": {"location": table, "hideColumns": "pin"}}, rewriteLocation="copies"
    )
    config["shares"][0]["name"], config["shares"][0]["schemas"][0]["name"] = "sales", "eu"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    server = start("serve", "--config", "config.yaml")
    assert column(server.rows("sales.eu.people")) == [1, 2]

    def sql(block):
        for statement in block.split(";")[:-1]:
            table.sql(statement.replace("delta.`/data/people`", "THIS"))

    def holders():
        done = prove(tmp_path, f"email = '{PERSON}'", table="sales.eu.people", config="config.yaml")
        return {Path(file).suffix: reason for file, reason in found(done).items()}

    delete, rewrite, vacuum, clean_up = examples(PAGE, "sql")
    sql(delete)
    assert column(server.rows("sales.eu.people")) == [2]
    assert column(server.rows("sales.eu.people", version=1)) == [1, 2]
    assert holders() == {".parquet": ANY, ".json": "names", ".crc": "names"}

    sql(rewrite)
    sql(vacuum)
    assert "vacuumed" in server.query("sales.eu.people", version=1).refusal()
    for path in table.root.glob("_delta_log/*"):  # As if the page's wait had passed.
        os.utime(path, (then := path.stat().st_mtime - 3 * 86_400, then))
    table.sql("ALTER TABLE THIS SET TBLPROPERTIES ('waited' = 'yes')")
    for path in table.root.glob(f"_delta_log/{table.latest:020}*"):
        os.utime(path, (then := time.time() - 2.5 * 86_400, then))
    sql(clean_up)

    for line in (line for block in examples(PAGE, "sh")[1:] for line in block.splitlines()):
        command = run(*shlex.split(line, comments=True)[1:], folder=tmp_path)
        assert command.status == 0, command.log
    assert json.loads(command.output)["receipt"]["isClean"] and holders() == {}
    for path in filter(Path.is_file, tmp_path.glob("[.lc]*/**/*")):
        assert PERSON.encode() not in path.read_bytes(), path
    assert column(server.rows("sales.eu.people")) == [2]
