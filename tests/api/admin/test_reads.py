"""The record of who read what, and the pages and reports of all three records."""

import csv
import io
import json
from datetime import UTC, datetime
from itertools import product

import pytest
import requests

from tests.support.administered import VIEWER, ids, table_path
from tests.support.pages import console_of, portal_of
from tests.support.processes import eventually
from tests.support.servers import route

pytestmark = pytest.mark.slow

ORDERS = "sales.eu.orders"


def rows_in(reply):
    return [*csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig")))]


def test_reads_have_their_versions_and_terms_over_all_replicas(administered):
    first, acme = administered.serve_sales()
    second = administered.serve()
    callers = acme, second.with_token(acme.token)
    for caller in callers:
        for _ in range(10):
            assert caller.version(ORDERS).version == 2
    administered.log.commit(administered.file(1, 13))
    assert acme.query(ORDERS, version=1).files and callers[1].query(ORDERS).files
    assert acme.query(ORDERS, startingVersion=2).files
    assert acme.query(ORDERS, version=99).status == 400
    narrower = {
        "rowFilter": "id > 11 AND tenant = ${recipient.tenant}",
        "maskColumns": {"id": "blank"},
    }
    first.admin.patch(table_path(ORDERS), **narrower)
    export = f"{acme.endpoint}{route(ORDERS)}/export"
    sent = requests.get(export, headers={"Authorization": f"Bearer {acme.token}"}).content
    first.admin.patch(table_path(ORDERS), maskColumns=None, hideColumns=["tenant"])
    assert portal_of(acme).open("rows", name=ORDERS).status == 200
    second.stop()

    month = f"{datetime.now(UTC):%Y-%m}"
    items = first.settled().admin.items(
        "/reads", recipient="ACME", table=ORDERS, month=month, maxResults=2
    )
    reads = {item["kind"]: item for item in items}
    assert {kind: (r["door"], r["versions"], r["requests"]) for kind, r in reads.items()} == {
        "poll": ("delta-sharing", "2", 20),
        "snapshot": ("delta-sharing", "1, 3", 2),
        "changes": ("delta-sharing", "2-3", 1),
        "download": ("export", "3", 1),
        "preview": ("portal", "3", 1),
    }
    assert [r["time"] for r in items] == sorted((r["time"] for r in items), reverse=True)
    snapshot, download, preview = reads["snapshot"], reads["download"], reads["preview"]
    assert (snapshot["columns"], snapshot["rowFilter"]) == (["id", "tenant"], None)
    assert snapshot["partitionFilter"] == {"tenant": ["1"]}
    assert snapshot["secret"] == first.admin.get("/recipients/acme")["secrets"][0]["id"]
    assert {key: download[key] for key in narrower} == narrower
    assert (download["properties"], download["dataBytes"]) == ({"tenant": ["1"]}, len(sent))
    assert (preview["columns"], preview["hideColumns"]) == (["id"], ["tenant"])

    for other in ({"recipient": "globex"}, {"table": "s.d.t"}, {"month": "2020-01"}):
        assert first.admin.items("/reads", **other) == []
    assert first.admin.with_token(VIEWER).items("/reads", search="acme eu.ord") == items
    assert json.loads(administered.run("reads", "--json", "--table", "orders").output) == items
    assert 'partitionFilter: {"tenant": ["1"]}' in administered.run("reads").output
    sheet = first.admin.request("GET", "/reads", format="csv")
    assert [row["versions"] for row in rows_in(sheet)] == [item["versions"] for item in items]
    assert administered.run("reads", "--csv").output.splitlines() == sheet.text.splitlines()
    text = console_of(first).open("reads", recipient="acme").text
    assert f"acme read {ORDERS} at versions 1, 3" in text and narrower["rowFilter"] in text

    first.admin.delete("/recipients/acme")
    assert len(first.admin.items("/reads", recipient="acme")) == len(items)
    first.admin.put("/recipients/acme")
    assert first.admin.items("/reads", recipient="acme") == []  # A namesake has read nothing.
    assert len(first.admin.items("/reads")) == len(items)


def test_a_page_its_totals_and_its_file_have_one_period(administered):
    server, acme = administered.serve_sales()
    keys = {"recipient": "old", "share": "", "schema": "", "table": "", "door": "export"}
    figures = dict.fromkeys(("errors", "files", "bytes", "downloads"), 0)
    figures |= {"requests": 7000, "downloaded_bytes": 5_000_000}
    request = dict.fromkeys(
        ("time", "recipient", "action", "outcome", "address", "request_id"), "x"
    )
    request |= {"is_range": False, "token": None, "table": None}
    counts = [keys | figures | {"day": day} for day in ("2020-02-29", "2020-03-01")]
    (spool := administered.folder / ".sharing-server/usage").mkdir(exist_ok=True)
    batch = {"version": 1, "id": "a", "counts": counts, "requests": [request]}
    (spool / "0").write_text(json.dumps(batch))
    (spool / "0").rename(spool / "0.open.json")
    console = console_of(server)

    page = console.open("usage")
    assert (
        page.fields["since"] == f"{datetime.now(UTC):%Y-%m}-01" and "old" not in page.text.split()
    )
    assert sum("month=" in link for link in page.links) == 12
    assert ("button", {"name": "format", "value": "csv"}) in page.tags
    typed = page.fields | {"since": "2020-02-01", "until": "2020-02-29"}
    sheet = console.open("usage", **typed, format="csv").reply
    assert "usage-from-2020-02-01-to-2020-02-29.csv" in sheet.headers["Content-Disposition"]
    [row] = rows_in(sheet)
    assert (row["since"], row["until"], row["dataBytes"]) == ("2020-02-01", "2020-02-29", "5000000")
    assert "Data5 MB" in console.open("usage", month="2020-03").text

    for since, until in (("", page.fields["until"]), ("0001-01-01", "9999-12-31"), ("", "")):
        text = console.open("usage", since=since, until=until, recipient="old", by="recipient").text
        assert "Data10 MB" in text and "Requests14,000" in text and "old 10 MB 14,000" in text

    reversed_days = {"since": "2020-03-01", "until": "2020-02-01"}
    for name in ("usage", "reads", "trail"):
        for format in ("", "csv"):
            page = console.open(name, **reversed_days, format=format)
            assert (page.status, page.marked, page.fields["since"]) == (
                400,
                ["until"],
                "2020-03-01",
            )
            assert "The last day, 2020-02-01, is before the first, 2020-03-01." in page.text
        assert "is before the first" in server.admin.refusal(
            400, "GET", f"/{name}", **reversed_days
        )

    for name, key in product(("usage", "reads", "trail"), ("search", "table", "actor", "month")):
        for text in ("\0", "%_\\'", "é" * 300, "0000-01", "a.b.c.d"):
            assert server.admin.request("GET", f"/{name}", **{key: text}).status_code in (200, 400)
            assert console.open(name, **{key: text}).status in (200, 400)

    for name in ("usage", "reads"):  # Right after a read.
        before = sum(int(r["dataBytes"]) for r in server.admin.items(f"/{name}", recipient="acme"))
        size = sum(file["size"] for file in acme.query(ORDERS).files)
        rows = rows_in(console.open(name, recipient="acme", format="csv").reply)
        assert sum(int(row["dataBytes"]) for row in rows) == before + size


def test_the_trail_says_what_changed_and_finds_it(administered):
    server, acme = administered.serve_sales()
    admin, console = server.admin, console_of(server)
    assert ids(acme) == [11, 12]

    def newest():
        return admin.get("/trail")["items"][0]

    shown = f"Was shown 2 of the rows of {ORDERS}, as acme gets them."
    admin.get(f"{table_path(ORDERS)}/explain", recipient="acme")
    assert (newest()["actor"], newest()["summary"]) == ("ops", shown)
    assert administered.run("explain", ORDERS, "--as", "acme").status == 0
    last = newest()
    assert last["actor"].startswith("command:") and last["summary"] == shown
    assert last["after"] == {"rows": 2, "recipient": "acme", "version": 2}
    assert admin.items("/trail", actor=last["actor"].partition(":")[2].upper()) == [last]
    admin.get(f"{table_path(ORDERS)}/explain", recipient="acme", rows=0)
    admin.with_token(VIEWER).get(f"{table_path(ORDERS)}/explain", recipient="acme")
    assert newest() == last

    admin.delete("/recipients/acme/shares/sales")
    taken = "Changed the recipient acme: removed sales from shares."
    for words in ("sales", "ACME sales", "removed  sales ops"):
        assert admin.items("/trail", search=words)[0]["summary"] == taken
        assert taken in console.open("trail", search=words).text
    assert admin.items("/trail", search="sales globex") == admin.items("/trail", search="%") == []

    administered.table["hideColumns"] = ["id"]
    administered.save()
    edit = eventually(lambda: admin.items("/trail", actor="files", search="hideColumns"))[0]
    assert edit["summary"] == "Changed the share s: set s.d.t.hideColumns to id."
    assert (edit["before"].keys(), edit["after"]["s.d.t"]["hideColumns"]) == ({"s.d.t"}, ["id"])
