"""Usage agrees with the audit log."""

import asyncio
import csv
import io
import json
from collections import Counter

import pytest
import requests

from sharing_server.admin.invitations import until_known_everywhere
from tests.support.administered import ids, table_path
from tests.support.processes import eventually

FIGURES = ("requests", "files", "bytes", "downloads", "downloadedBytes")


def audited(records):
    totals = Counter()
    for record in filter(lambda record: record["recipient"], records):
        files, size = FIGURES[3:] if record["download"] else FIGURES[1:3]
        totals.update({"requests": 1, files: record["files"] or 0, size: record["bytes"] or 0})
    return +totals


def summed(items):
    return +Counter({name: sum(int(item[name]) for item in items) for name in FIGURES})


@pytest.mark.slow
def test_totals_across_workers_replicas_and_a_kill(administered):
    first, acme = administered.serve_sales("--workers", "2")
    second = administered.serve()
    asyncio.run(until_known_everywhere())  # A file may be fetched from the other worker.
    callers = [acme, second.with_token(acme.token)]
    for caller in callers * 2:
        assert eventually(lambda c=caller: c.version("SALES.eu.Orders").status == 200)
        assert ids(caller) == [11, 12]
        assert caller.version("sales.eu.none").status == 404
    eventually(lambda: summed(first.admin.items("/usage")) == audited(first.audit()))
    second.kill()
    export = f"{acme.endpoint}{table_path('sales.eu.orders')}/export"
    sent = len(requests.get(export, headers={"Authorization": f"Bearer {acme.token}"}).content)
    first.stop()

    admin = administered.serve().admin
    items = admin.items("/usage", recipient="ACME", maxResults=1)
    assert summed(items) == audited(administered.audit())
    other, sharing, exported = items
    size = sum(path.stat().st_size for path in administered.log.root.glob("tenant=1/*"))
    assert (other["table"], other["errors"], sharing["table"]) == (None, 4, "orders")
    assert (sharing["files"], sharing["bytes"]) == (8, 4 * size)
    assert (exported["door"], exported["bytes"], exported["downloadedBytes"]) == ("export", 0, sent)

    text = admin.request("GET", "/usage", format="csv").text
    assert summed([*csv.DictReader(io.StringIO(text))]) == summed(items)
    assert administered.run("usage", "--csv").output.splitlines() == text.splitlines()
    assert json.loads(administered.run("usage", "--json").output) == items
    (month,) = json.loads(
        administered.run("usage", "--month", other["day"][:7], "--by", "recipient", "--json").output
    )
    assert summed([month]) == summed(items) and month["month"] == other["day"][:7]
    assert admin.items("/usage", month="2020-02") == []
    assert admin.items("/usage", table="sales.eu.orders", door="export") == [exported]
    assert admin.items("/usage", recipient="globex") == []
    assert "sales.eu.orders" in administered.run("usage").output


def test_a_batch_counts_once_and_a_damaged_one_holds_up_no_other(administered):
    server, _ = administered.serve_sales()
    keys = {
        "day": "2020-01-01",
        "recipient": "=cmd()",
        "share": "",
        "schema": "",
        "table": "",
        "door": "",
    }
    figures = dict.fromkeys(
        ("requests", "errors", "files", "bytes", "downloads", "downloaded_bytes"), 1
    )
    request = dict.fromkeys(
        ("time", "recipient", "action", "outcome", "address", "request_id"), "x"
    )
    request |= {"is_range": False, "token": None, "table": None}
    batch = json.dumps({"version": 1, "id": "a", "counts": [keys | figures], "requests": [request]})
    (spool := administered.folder / ".sharing-server/usage").mkdir(exist_ok=True)
    for name, text in (("0", batch[:50]), ("1", batch), ("2", batch)):
        (spool / name).write_text(text)
        (spool / name).rename(spool / f"{name}.json")
    assert [item["requests"] for item in server.admin.items("/usage", until="2020-01-01")] == [1]
    assert (spool / "0.damaged").exists()
    assert '"\'=cmd()"' in server.admin.request("GET", "/usage", format="csv").text
