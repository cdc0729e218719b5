"""Webhooks, from a real server to a receiver that verifies each call."""

from base64 import b64encode
from functools import partial
from itertools import count

import pytest
import yaml
from deltalake import DeltaTable

from sharing_server.errors import BrokenTable
from sharing_server.jobs import webhooks
from tests.support.administered import table_path
from tests.support.clock import offset_from
from tests.support.logs import Log, field, masked, metadata, protocol, remove
from tests.support.processes import Command, eventually
from tests.support.push import (
    ORDERS,
    PUSHING,
    Receiver,
    in_state,
    kill_jobs,
    reached,
    serve_orders,
    status,
)

pytestmark = pytest.mark.slow

HOOK = "a/webhooks/hook"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
        for hold in receiver.held.values():
            hold.set()


def add(server, receiver, owner="a", name="hook", **keys):
    """Makes a webhook, and gives a function for the versions that it has been told of."""
    url = f"{receiver.url}/{owner}/{name}"
    secret = server.admin.put(f"/recipients/{owner}/webhooks/{name}", url=url, **keys)["secret"]
    return partial(receiver.versions, f"/{owner}/{name}", secret)


@pytest.mark.parametrize("history", [True, False])
def test_a_tenant_hears_of_its_own_rows_alone(administered, receiver, history):
    table = {"historyShared": history, "hideColumns": ["email"]}
    server, orders = serve_orders(administered, table)
    of_a, of_b = add(server, receiver), add(server, receiver, "b")
    steps = [
        lambda: 0,
        lambda: orders.append((4, "b")),
        lambda: orders.update(2, amount=7),  # It rewrites a file that has rows of both.
        lambda: orders.update(1, amount=7),
        lambda: orders.update(1, email="hidden@x"),
        lambda: DeltaTable(orders.path).optimize.compact() and orders.version,
        lambda: orders.delete(3),
    ]
    for step in steps:
        version = step()
        reached(server, HOOK, version)
        reached(server, "b/webhooks/hook", version)
    assert (of_a(), of_b()) == ([0, 3, 6], [0, 1, 2])
    event = receiver.events("/a/hook", of_a.args[1])[-1]
    assert event["data"] == {"share": "sales", "schema": "eu", "table": "orders", "version": 6}
    assert event.keys() == {"type", "timestamp", "data"}

    def usage():
        rows = server.admin.get("/usage", by="recipient,door", door="webhook")["items"]
        return {row["recipient"]: row["requests"] for row in rows}

    eventually(lambda: usage() == {"a": 3, "b": 3})
    calls = [r for r in server.audit() if (r["action"], r["recipient"]) == ("webhook_call", "a")]
    assert [(r["lastVersion"], r["outcome"]) for r in calls] == [(0, "ok"), (3, "ok"), (6, "ok")]


def test_files_that_are_replaced_are_judged_by_the_recipients_own_rows(administered, receiver):
    server, _ = serve_orders(administered, maskKey="k" * 32)
    columns = field("id", "long"), field("tenant", "string"), field("part", "string")
    definition = metadata(*columns, partition_by=["part"], configuration={})
    log = Log(administered.folder / "lake/log", protocol("deletionVectors"), definition)
    by_tenant = {"rowFilter": "tenant = ${recipient.tenant}"}
    policies = {
        "packed": by_tenant,
        "hashed": by_tenant | {"maskColumns": {"id": "hash"}},
        "unpacked": {"rowFilter": "tenant = ${recipient.tenant} OR id < 0"},
        "parted": {"partitionFilter": {"part": "${recipient.tenant}"}},
    }
    names, live = (f"{number}.parquet" for number in count()), []

    def replace(*files, part="b", data_change=True):
        """Replaces all files. Each has the ids of a, and one row of b's."""
        gone = [remove(each, dataChange=data_change) for each in live]
        live[:] = [
            log.data(next(names), {"part": part}, id=[*ids, 0], tenant=[*"a" * len(ids), "b"])
            for ids in files
        ]
        log.commit(*gone, *({"add": f["add"] | {"dataChange": data_change}} for f in live))

    def mark(*positions):
        earlier, live[0] = live[0], masked(live[0], log.vector(positions))
        log.commit(remove(earlier), live[0])

    replace([1, 2, 3, 9])
    told = {}
    for name, keys in policies.items():
        server.admin.put(table_path(f"sales.eu.{name}"), location=str(log), **keys)
        told[name] = add(server, receiver, name=name, tables=f"sales.eu.{name}")
    steps = [
        (lambda: None, True),
        (lambda: replace([1, 2, 3, 9]), False),
        (lambda: replace([9, 3, 2, 1]), False),  # In another order.
        (lambda: replace([9, 3], [1, 2]), False),
        (lambda: replace([1, 2, 3, 9], data_change=False), False),
        (lambda: replace([1, 2, 4, 9]), True),  # With the same statistics.
        (lambda: replace([1, 3, 3, 9]), True),
        (lambda: replace([1, 3, 3, 10]), True),
        (lambda: mark(4), False),  # The row of b's.
        (lambda: mark(1, 4), True),
        (lambda: replace([1, 3, 10], part="a"), True),  # The same bytes, in another partition.
    ]
    expected = []
    for step, has_news in steps:
        step()
        expected += [log.version] if has_news else []
        for name in policies:
            reached(server, f"a/webhooks/{name}", log.version, f"sales.eu.{name}")
    assert told.pop("parted")() == [1, log.version]
    assert {name: each() for name, each in told.items()} == dict.fromkeys(told, expected)


def test_recipients_under_one_policy_are_each_told(administered, receiver):
    server, orders = serve_orders(administered, {"rowFilter": "id < 3", "hideColumns": ["email"]})
    told = {owner: add(server, receiver, owner) for owner in "ab"}
    for step in (
        lambda: 0,
        lambda: orders.update(3, amount=0),
        lambda: orders.update(1, amount=0),
        lambda: orders.update(1, email="hidden@x"),
    ):
        version = step()
        for owner in told:
            reached(server, f"{owner}/webhooks/hook", version)
    assert [each() for each in told.values()] == [[0, 2], [0, 2]]


def test_the_copies_are_made_before_the_call(administered, receiver):
    server, orders = serve_orders(administered)
    copies, counts = administered.folder / ".sharing-server/copies", []
    told = add(server, receiver)
    reached(server, HOOK, 0)
    hold = receiver.hold("/a/hook")
    orders.append((4, "a"), (5, "b"))
    eventually(lambda: told() == [0, 1])
    acme = server.with_token(server.admin.post("/recipients/a/rotate")["profile"]["bearerToken"])
    for _ in range(2):
        counts.append({path for path in copies.rglob("*") if path.is_file()})
        assert len(acme.rows(ORDERS)) == 3
    assert counts[0] == counts[1] != set()
    hold.set()


def test_a_backlog_is_one_call_and_a_kill_loses_none(administered, receiver):
    server, orders = serve_orders(administered)
    told = add(server, receiver)
    reached(server, HOOK, 0)
    hold = receiver.hold("/a/hook")
    orders.append((4, "a"))
    eventually(lambda: told() == [0, 1])
    kill_jobs(server)
    eventually(lambda: told() == [0, 1, 1])
    first, again = receiver.tries("/a/hook")[1:]
    assert (first[0]["webhook-id"], first[1]) == (again[0]["webhook-id"], again[1])
    for id in (5, 6, 7):
        orders.append((id, "a"))
    hold.set()
    reached(server, HOOK, 4)
    assert told() == [0, 1, 1, 4]


def test_a_dead_receiver_or_a_broken_table_delays_nobody_else(administered, receiver):
    server, orders = serve_orders(administered)
    keys = {"location": str(orders.path), "rowFilter": "tenant = ${recipient.lacking}"}
    server.admin.put(table_path("sales.eu.broken"), **keys)
    for number in range(8):
        receiver.hold(f"/a/hung{number}")
        add(server, receiver, name=f"hung{number}")
    told = add(server, receiver)
    reached(server, HOOK, 0)
    reached(server, HOOK, orders.append((4, "a")))
    assert told() == [0, 1]
    assert len(receiver.tries("/a/hung7")) == 1
    assert "sales.eu.broken: Your part" in in_state(server, HOOK, "failing")["lastError"]
    server.admin.delete(table_path("sales.eu.broken"))
    in_state(server, HOOK, "ok")


def test_a_tables_fault_keeps_its_cause_while_other_tables_go_on(administered, receiver):
    server, orders = serve_orders(administered)
    keys = {"location": str(orders.path), "rowFilter": "gone = ${recipient.tenant}"}
    server.admin.put(table_path("sales.eu.broken"), **keys)
    add(server, receiver)
    in_state(server, HOOK, "failing")
    for id in range(4, 8):  # Some of these land between two tries of the broken table.
        reached(server, HOOK, orders.append((id, "a")))
        assert "gone" in status(server, HOOK)["lastError"]
    assert server.log.count("failed: sales.eu.broken") == 1


def fail_with_a_detail_that_is_no_text():
    async def has_news(*arguments):
        raise BrokenTable("It cannot be read.", detail="\udcff\0" + "x" * 100_000)

    webhooks.has_news = has_news


def test_any_detail_of_a_tables_fault_is_stored(administered, receiver, work):
    server, _ = serve_orders(administered, jobs={"enabled": False})
    work(administered.path, prepare=fail_with_a_detail_that_is_no_text)
    add(server, receiver)
    error = in_state(server, HOOK, "failing")["lastError"]
    assert "\\udcff xxx" in error and len(error) <= 2000


def test_it_is_switched_off_after_three_days_and_on_by_a_test(administered, receiver):
    server, orders = serve_orders(administered, jobs={"enabled": False})
    (clock := administered.folder / "offset").write_text("0")
    worker = Command(["work"], administered.folder, prepare=partial(offset_from, clock))
    try:
        receiver.statuses["/a/hook"] = 302
        told = add(server, receiver)
        assert "302, and no redirect" in in_state(server, HOOK, "failing")["lastError"]
        eventually(lambda: len(receiver.tries("/a/hook")) >= 2)
        for hours, state in ((71, "failing"), (73, "off")):
            before = status(server, HOOK)["lastErrorTime"][:13]
            clock.with_suffix(".new").write_text(str(hours * 3600))
            clock.with_suffix(".new").rename(clock)
            eventually(lambda: status(server, HOOK)["lastErrorTime"][:13] > before)  # noqa: B023
            assert status(server, HOOK)["state"] == state
        assert "Switched off" in server.admin.get("/jobs", failing="true")["items"][0]["lastError"]
        clock.with_suffix(".new").write_text("0")
        clock.with_suffix(".new").rename(clock)
        orders.append((4, "a"))
        assert "302" in server.admin.refusal(400, "POST", f"/recipients/{HOOK}/test")
        del receiver.statuses["/a/hook"]
        server.admin.post(f"/recipients/{HOOK}/test")
        in_state(server, HOOK, "ok")
        assert told() == [1] and not receiver.tries("/elsewhere")
    finally:
        worker.stop()


def test_410_switches_it_off_and_a_put_on(administered, receiver):
    server, _ = serve_orders(administered, metricsPort=0)
    receiver.statuses["/a/hook"] = 410
    told = add(server, receiver)
    in_state(server, HOOK, "off")
    labels = 'kind="webhook",name="hook",recipient="a"'
    assert server.metric(f'sharing_push_state{{{labels},state="off"}}') == 1
    del receiver.statuses["/a/hook"]
    again = server.admin.put(f"/recipients/{HOOK}", url=f"{receiver.url}/a/hook")
    eventually(lambda: told() == [0])
    eventually(lambda: server.metric(f"sharing_push_sent_total{{{labels}}}") == 1)
    assert again["secret"] is None


def test_it_warns_of_a_secrets_end_and_stops_with_access(administered, receiver):
    server, orders = serve_orders(administered)
    told, witness = add(server, receiver), add(server, receiver, "b", tables=["sales.eu.*"])
    secrets = server.admin.post("/recipients/a/rotate", expires="10d")["recipient"]["secrets"]

    def warnings():
        events = receiver.events("/a/hook", told.args[1])
        return [each["data"] for each in events if each["type"] == "secret.expiring"]

    expected = {"recipient": "a", "secretId": secrets[0]["id"], "expires": secrets[0]["expires"]}
    assert eventually(warnings) == [expected]
    reached(server, HOOK, 0)
    server.admin.patch("/recipients/a", allowedIps=[])
    assert "allowedIps" in in_state(server, HOOK, "paused")["lastError"]
    server.admin.patch("/recipients/a", allowedIps=None, shares=[])
    eventually(lambda: status(server, HOOK)["versions"] == {})
    reached(server, "b/webhooks/hook", orders.append((4, "a"), (5, "b")))
    assert (told(), witness()[-1], warnings()) == ([0], 1, [expected])


def test_secrets_are_encrypted_and_outlast_a_rotation_of_keys(administered, receiver):
    old, new = "o" * 32, "n" * 32
    server, orders = serve_orders(administered, signingKeys=[old])
    told = add(server, receiver)
    reached(server, HOOK, 0)
    administered.save(signingKeys=[old, new])
    eventually(lambda: "Each of signingKeys now opens" in server.log)
    shown = [server.admin.request("GET", path).text for path in ("/trail", f"/recipients/{HOOK}")]
    server.stop()
    server = administered.serve(signingKeys=[new])
    reached(server, HOOK, orders.append((4, "a")))
    assert told() == [0, 1]
    assert "lacks its secret" not in administered.run("check").output
    stored = (p.read_bytes() for p in administered.folder.glob(".sharing-server/*") if p.is_file())
    secret = told.args[1].removeprefix("whsec_")
    assert not any(secret.encode() in content for content in stored)
    assert not any(secret in text or "dse1_" in text for text in (*shown, server.log))
    server.stop()
    administered.save(signingKeys=["x" * 32])
    assert "lacks its secret" in administered.run("check").output


def test_a_file_defines_one_on_a_server_without_a_database(provider, receiver):
    secret = "whsec_" + b64encode(b"k" * 32).decode()
    provider.add("acme", 1)
    file = provider.folder / "recipients/acme.yaml"
    (provider.folder / "hook.secret").write_text(f"{secret}\n")
    hook = {"url": f"{receiver.url}/acme", "secret": "${file:../hook.secret}"}
    file.write_text(file.read_text() + yaml.safe_dump({"webhooks": {"Hook": hook}}))
    server = provider.serve(**PUSHING)
    eventually(lambda: receiver.versions("/acme", secret) == [2])
    provider.log.commit(provider.file(2, 23))
    provider.log.commit(provider.file(1, 13))
    eventually(lambda: receiver.versions("/acme", secret) == [2, 4])
    assert provider.recipient("grant", "acme", "other").status == 0
    eventually(lambda: receiver.versions("/acme", secret) == [2, 4, 4])
    assert secret not in (provider.folder / ".sharing-server/ledger.json").read_text()

    file.write_text(file.read_text().replace("${file:../hook.secret}", secret))
    eventually(lambda: "no secret belongs in this file" in server.log)
    assert secret not in server.log
