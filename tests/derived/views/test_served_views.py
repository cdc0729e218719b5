"""Views as recipients and providers meet them: through a server, its jobs and its commands."""

import csv
import json
import os
import signal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from tests.support.administered import table_path
from tests.support.gateway import access_of, storage_options
from tests.support.pages import console_of
from tests.support.processes import Command, eventually
from tests.support.rows import column, deltalake_rows, printed
from tests.support.servers import DELTA, PARQUET, route
from tests.support.views import traces_of, view_of

pytestmark = pytest.mark.slow
JOBS = {"enabled": True}
TOTALS = """SELECT o.tenant, p.email, sum(o.amount) AS total
FROM orders o JOIN people p ON o.person = p.id GROUP BY 1, 2"""
VIEW = "sales.eu.totals"


class Lake:
    def __init__(self, folder):
        self.orders, self.people = folder / "lake/orders", folder / "lake/people"
        write_deltalake(self.people, pa.table({"id": [1, 2], "email": ["ada@x", "bob@x"]}))
        self.order(1, 1, 10)
        self.order(2, 2, 20)

    def order(self, tenant, person, amount):
        rows = pa.table({"tenant": [tenant], "person": [person], "amount": [amount]})
        write_deltalake(self.orders, rows, mode="append")

    def view(self, sql=TOTALS, **keys):
        return view_of(sql, {"orders": self.orders, "people": self.people}, **keys)


@pytest.fixture
def lake(administered, tmp_path):
    return Lake(tmp_path)


def totals(rows):
    return sorted((row["tenant"], row["total"]) for row in rows)


def share_totals(administered, lake, view=None, **settings):
    """Gives a server with the view in its database, and the tenant 1 as a caller."""
    server, acme = administered.serve_sales(**settings)
    keys = {"rowFilter": "tenant = ${recipient.tenant}", "historyShared": True}
    server.admin.put(table_path(VIEW), **view or lake.view(), **keys)
    return server, acme


def view_job(server):
    return next(job for job in server.admin.items("/jobs") if job["kind"] == "view")


@pytest.mark.parametrize("keys", [{}, {"partitionBy": ["tenant"]}])
def test_a_tenant_reads_its_part_through_each_door_and_follows_it(administered, lake, keys):
    view = lake.view(key=["tenant", "email"], **keys)
    server, acme = share_totals(administered, lake, view, jobs=JOBS)
    assert acme.rows(VIEW) == [{"tenant": 1, "email": "ada@x", "total": 10}]
    stream = Command(["follow", acme.url(VIEW)], administered.folder)
    try:
        eventually(lambda: printed(stream))
        for version, (tenant, amount) in enumerate([(2, 7), (1, 5)], 1):
            lake.order(tenant, tenant, amount)
            eventually(lambda version=version: acme.version(VIEW).version == version)
        expected = [("delete", 10), ("insert", 15)]  # As any update is, under a rowFilter.
        eventually(lambda: 15 in column(printed(stream), "total"))
        eventually(lambda: len(printed(stream)) >= 3)
        assert sorted((r["_change_type"], r["total"]) for r in printed(stream)[1:]) == expected
    finally:
        stream.stop()
        print(stream.log, stream.output)
    for delta in (False, True):
        assert totals(acme.rows(VIEW, use_delta_format=delta)) == [(1, 15)]
        assert totals(acme.rows(VIEW, version=0, use_delta_format=delta)) == [(1, 10)]
        changes = acme.change_rows(VIEW, starting_version=1, use_delta_format=delta)
        assert sorted((row["_change_type"], row["total"]) for row in changes) == expected
    headers = {"Authorization": f"Bearer {acme.token}"}
    text = requests.get(f"{acme.endpoint}{route(VIEW)}/export?format=csv", headers=headers).content
    assert [row["total"] for row in csv.DictReader(text.decode("utf-8-sig").splitlines())] == ["15"]
    access = access_of(acme)
    root = f"{access['root']}/sales/eu/totals"
    assert totals(deltalake_rows(root, storage_options=storage_options(access))) == [(1, 15)]
    assert eventually(lambda: view_job(server)["state"] == "idle")


def test_without_jobs_the_first_request_computes_it_and_a_restart_keeps_it(serve, lake):
    server = serve({"t": lake.view()})
    assert totals(server.rows()) == [(1, 10), (2, 20)]
    first = server.metadata().metadata["id"]
    server.stop()
    lake.order(1, 1, 1)
    again = serve({"t": lake.view(f"-- Only its layout differs.\n{TOTALS};".replace(" ", "  "))})
    assert (again.version().version, again.metadata().metadata["id"]) == (0, first)


def test_a_failing_refresh_is_shown_to_admins_and_recipients_keep_the_last(administered, lake):
    sql = "SELECT tenant, 100 div amount AS total FROM orders"
    server, acme = share_totals(administered, lake, lake.view(sql), jobs=JOBS)
    assert totals(acme.rows(VIEW)) == [(1, 10)]
    lake.order(1, 1, 0)
    assert "division by zero" in eventually(lambda: view_job(server)["lastError"])
    assert "division by zero" in console_of(server).open("view-refresh", name=VIEW).text
    assert totals(acme.rows(VIEW)) == [(1, 10)]
    DeltaTable(lake.orders).update({"amount": "50"}, predicate="amount = 0")
    eventually(lambda: totals(acme.rows(VIEW)) == [(1, 2), (1, 10)])


def test_it_is_refreshed_no_more_often_than_it_says(administered, lake):
    server, acme = share_totals(administered, lake, lake.view(refresh="1h"), jobs=JOBS)
    eventually(lambda: view_job(server)["state"] == "idle")
    path = f"/jobs/{view_job(server)['id']}/run"
    lake.order(1, 1, 1)
    server.admin.post(path)
    eventually(lambda: view_job(server)["version"] == 1)
    lake.order(1, 1, 1)
    assert (view_job(server)["state"], view_job(server)["backlog"]) == ("waiting", 1)
    assert totals(acme.rows(VIEW)) == [(1, 11)]


def test_other_sql_is_a_later_version_with_none_of_the_old_rows(administered, lake):
    wide = "SELECT tenant, person, amount AS total FROM orders"
    lake.order(1, 2, 999)
    server, acme = share_totals(administered, lake, lake.view(wide))
    before = acme.query(VIEW)
    assert requests.get(before.files[0]["url"]).ok

    def change(sql):
        found = server.admin.patch(table_path(VIEW), view={"sql": sql})["consequences"]
        return sorted((each["kind"], each["key"]) for each in found)

    assert change(f"{wide} WHERE amount < 100") == [("ended", "view"), ("restarted", "id")]
    after = acme.query(VIEW)
    assert after.version == 1 and after.metadata["id"] != before.metadata["id"]
    assert (
        totals(acme.rows(VIEW)) == totals(acme.change_rows(VIEW, starting_version=1)) == [(1, 10)]
    )
    assert not requests.get(before.files[0]["url"]).ok
    for capabilities in (PARQUET, DELTA):
        for earlier in (
            acme.query(VIEW, capabilities, version=0),
            acme.query(VIEW, capabilities, startingVersion=0),
            acme.changes(VIEW, capabilities, startingVersion=0),
        ):
            assert earlier.status == 400 or all(f["version"] == 1 for f in earlier.files)
    assert change(f"{wide} WHERE amount < 100 -- the same") == []
    # The old rows are not served in place of those of SQL that fails.
    assert ("lifted", "view") in change("SELECT tenant, 1 div (amount - 10) AS total FROM orders")
    refusal = acme.query(VIEW).refusal()
    assert "could not be computed" in refusal and "zero" not in refusal
    table = {"location": str(lake.orders), "rowFilter": "tenant = ${recipient.tenant}"}
    assert "no longer a view" in server.admin.refusal(409, "PUT", table_path(VIEW), table)


def test_the_api_refuses_mistakes_and_sources_that_are_not_allowed(administered, lake, tmp_path):
    server, _ = administered.serve_sales()
    write_deltalake(private := tmp_path / "private", pa.table({"id": [1]}))
    (tmp_path / "lake/link").symlink_to(private)
    aside = {"location": str(lake.orders), "auxiliaryLocations": [str(private)]}
    for body, message in (
        (lake.view("SELECT tenant,\n  amont FROM orders"), "line 2, column 3, at `amont`"),
        (lake.view(key=["id"]), "view.key: the SQL gives no column id"),
        (lake.view() | {"location": str(lake.orders)}, "a view has no location"),
        (lake.view() | {"accessModes": ["dir"]}, "dir"),
        (view_of("SELECT (", {"t": tmp_path / "lake/none"}), "not valid SQL"),
        (view_of("SELECT * FROM t", {"t": private}), "outside admin.allowedLocations"),
        (view_of("SELECT * FROM t", {"t": tmp_path / "lake/link"}), "outside"),
        (view_of("SELECT * FROM t", {"t": aside}), "outside"),
        (view_of("SELECT * FROM t", {"t": "catalog://uc/a.b.c"}), "catalog"),
    ):
        assert message in server.admin.refusal(400, "PUT", table_path(VIEW), body)
    draft = lake.view() | {"rowFilter": "tenat = ${recipient.tenant}"}
    [warning] = server.admin.call("PUT", table_path(VIEW), draft, dryRun="true")["warnings"]
    assert "tenat" in warning and not [*tmp_path.glob(".sharing-server/derived/*/files")]


def test_a_source_that_becomes_a_link_is_not_read(administered, lake, tmp_path):
    _, acme = share_totals(administered, lake)
    lake.people.rename(tmp_path / "private")
    lake.people.symlink_to(tmp_path / "private")
    assert "could not be computed" in acme.query(VIEW).refusal()


def test_purging_a_source_covers_its_views_and_their_former_sql(administered, lake, tmp_path):
    server, acme = share_totals(administered, lake)
    lake.order(1, 2, 3)
    for sql in (TOTALS, TOTALS.replace("sum", "max")):
        server.admin.patch(table_path(VIEW), view={"sql": sql})
        assert column(acme.rows(VIEW), "email") == ["ada@x", "bob@x"]
    DeltaTable(lake.people).delete("id = 1")
    assert len(traces_of("ada@x", tmp_path)) > 2
    done = json.loads(administered.run("purge", lake.people, "--json").output)
    assert done["views"] == [VIEW] and traces_of("ada@x", tmp_path) == []
    assert column(acme.rows(VIEW), "email") == ["bob@x"]
    version = acme.version(VIEW).version
    assert administered.run("purge", VIEW).status == 0 and acme.version(VIEW).version == version

    write_deltalake(lake.people, pa.table({"id": [9]}), mode="overwrite", schema_mode="overwrite")
    assert "all of its rows were removed" in administered.run("purge", lake.people).log
    assert traces_of("bob@x", tmp_path) == [] and acme.query(VIEW).status == 400


def test_check_export_and_import_know_views(administered, lake, tmp_path):
    server, _ = share_totals(administered, lake, lake.view(key=["tenant", "email"]))
    stored = server.admin.get(table_path(VIEW))["view"]
    assert stored["tables"]["orders"] == str(lake.orders)
    assert administered.run("export", "out").status == 0
    server.admin.delete(table_path(VIEW))
    assert administered.run("import", "out", "--replace").status == 0
    assert server.admin.get(table_path(VIEW))["view"] == stored
    checked = administered.run("check")
    assert checked.status == 0 and f"{VIEW}" in checked.output, checked.log
    exported = tmp_path / "out/config.yaml"
    exported.write_text(exported.read_text().replace("o.amount", "o.amont"))
    assert "did you mean amount?" in administered.run("import", "out", "--replace").log
    administered.table.update(lake.view("SELECT rand() AS n"), location=None, partitionFilter={})
    administered.save()
    checked = administered.run("check")
    assert checked.status == 1 and "column 8, at `rand()`" in checked.output + checked.log


def test_the_console_previews_saves_and_edits_a_view(administered, lake, tmp_path):
    server, acme = administered.serve_sales()
    (exports := tmp_path / "lake/exports").mkdir()
    pq.write_table(pa.table({"id": [1], "email": ["<b>ada</b>"]}), exports / "a.parquet")
    os.utime(exports / "a.parquet", (1, 1))
    console = console_of(server)
    form = console.open("edit-view", share="sales").submit(
        tables=f"orders = {lake.orders}",
        folders=f"people = {exports}",
        sql="SELECT x FROM orders",
        preview="1",
    )
    assert form.status == 400 and form.marked == ["sql"] and "line 1, column 8" in form.text
    form = form.submit(sql=TOTALS, preview="1")
    assert "total long" in form.text and "<b>ada</b> 10" in form.text
    [shown] = server.admin.items("/trail", action="table.read")
    assert (shown["after"]["view"]["sql"], shown["after"]["rows"]) == (TOTALS, 1)
    assert form.submit(tables=f"orders = {tmp_path}", preview="1").marked == ["tables"]
    keys = {"name": "totals", "key": "tenant, email", "rowFilter": "tenant = ${recipient.tenant}"}
    assert "GROUP BY 1, 2" in form.submit(keys).confirm().text
    assert totals(acme.rows(VIEW)) == [(1, 10)]
    question = console.open("edit-view", name=VIEW).submit(sql=TOTALS.replace("sum", "count"))
    assert "may show more" in question.text and question.confirm().status == 200
    console.open("edit-table", name=VIEW).submit(comment="Counts")
    stored = server.admin.get(table_path(VIEW))
    assert (stored["comment"], stored["view"]["key"]) == ("Counts", ["tenant", "email"])
    assert totals(acme.rows(VIEW)) == [(1, 1)]
    assert {page.status for page in console.crawl().values()} == {200}


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


def test_workers_that_race_and_are_killed_halfway_leave_only_right_versions(serve, tmp_path):
    source, sql = tmp_path / "t", "SELECT a.id % 40 AS part, a.id, b.id AS other FROM t a, t b"
    write_deltalake(source, pa.table({"id": pa.arange(0, 300)}))
    server = serve({"t": view_of(sql, {"t": source}, partitionBy=["part"])})
    assert server.version().version == 0

    def files():
        return len([*tmp_path.glob(".sharing-server/derived/*/files/*.parquet")])

    def work():
        return Command(["work", "-c", tmp_path / "config-0.yaml"], tmp_path)

    before, workers = files(), [work()]
    try:
        DeltaTable(source).delete("id = 7")
        eventually(lambda: files() > before)
        children = [*descendants(workers[0].process.pid)]
        os.kill(workers[0].process.pid, signal.SIGKILL)
        eventually(lambda: not any(Path(f"/proc/{each}/fd/0").exists() for each in children))
        assert children and len(server.rows()) in (300**2, 299**2)
        workers += [work(), work()]
        eventually(lambda: server.version().version == 1, 60)
    finally:
        for worker in workers:
            worker.stop()
    assert len(server.rows()) == 299**2
    changes = server.change_rows(starting_version=1)
    assert len(changes) == 300**2 - 299**2 and {r["_change_type"] for r in changes} == {"delete"}
