"""docs/erasure.md, on a table that `deltalake` keeps with a change feed."""

import json
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import CHANGE_FEED
from tests.support.manual import examples
from tests.support.processes import run
from tests.support.rows import column


def test_purge_warns_until_the_change_files_are_gone(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people = {"id": [1, 2], "email": ["ada@example.com", "bo@example.com"], "pin": [1, 2]}
    write_deltalake("lake/people", pa.table(people), configuration=CHANGE_FEED)
    server = serve(
        {"t": {"location": Path("lake/people"), "hideColumns": "pin"}}, rewriteLocation="copies"
    )

    def warnings():
        return json.loads(
            run("purge", "s.d.t", "-c", "config-0.yaml", "--json", folder=tmp_path).output
        )["warnings"]

    assert warnings() == []
    (table := DeltaTable("lake/people")).update(
        {"pin": "3", "email": "'bo@example.org'"}, predicate="id = 2"
    )
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert "_change_data/" in warnings()[0]
    assert column(server.change_rows(starting_version=1, ending_version=1)) == [2, 2]

    exec(examples("docs/erasure.md", "python")[0])
    assert warnings() == [] and column(server.rows()) == [2]
