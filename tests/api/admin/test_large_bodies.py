"""No body, however large or deep, is answered with a 500 or keeps a revocation waiting."""

import cProfile
import json
import pstats

import pytest
import requests

from sharing_server.admin.consequences.filters import implies
from sharing_server.admin.consequences.options import endings, lifts
from sharing_server.admin.edits import sizes
from sharing_server.config.table_options import TableOptions
from tests.support.administered import table_path

TABLE = table_path("s.d.t")


def names(count, form="n{}"):
    return [form.format(n) for n in range(count)]


def tables(count, **keys):
    return [{"name": name, "location": "/t", **keys} for name in names(count)]


@pytest.fixture
async def admin(admin_in_process, tmp_path, monkeypatch):
    """Has a share, a table and a recipient, and counts the `locks` that are taken after them."""
    admin, database = admin_in_process, admin_in_process.administration.database
    await admin.put("/shares/s")
    await admin.put(TABLE, location=str(tmp_path / "t"))
    await admin.put("/recipients/r")
    admin.locks, writing = [], database.writing
    monkeypatch.setattr(database, "writing", lambda **how: admin.locks.append(1) or writing(**how))
    return admin


REFUSED = [
    ("/shares/s", lambda: {"schemas": [{}] * 1_000_000}, "100,000 values"),
    ("/shares/s", lambda: {"schemas": [{}] * 999}, "is required"),
    ("/shares/s", lambda: {"schemas": [{"name": n} for n in names(1001)]}, "1,000 entries"),
    (
        "/shares/s",
        lambda: {"schemas": [{"name": n, "tables": tables(700)} for n in "abc"]},
        "2,000 entries",
    ),
    ("/shares/s", lambda: {"exempt": names(2001, "d.{}")}, "2,000 entries"),
    ("/shares/s", lambda: {"k" * 100_000: 1}, "unknown key"),
    ("/shares/s/schemas/d", lambda: {"discover": names(1000, "/{}")}, "100 entries"),
    (
        "/shares/s/schemas/d",
        lambda: {"tables": tables(9, rowFilter="a = 1".ljust(16_000))},
        "131,072 characters",
    ),
    (
        "/shares/s/schemas/d",
        lambda: {"tables": tables(500), "tableDefaults": {"hideColumns": names(500)}},
        "times the tables",
    ),
    (TABLE, lambda: {"columns": names(20_001)}, "20,000 entries"),
    (TABLE, lambda: {"columns": ["." * 100_000]}, "64 periods"),
    (TABLE, lambda: {"partitionFilter": dict.fromkeys(names(500), "1")}, "64 columns"),
    ("/recipients/r", lambda: {"allowedIps": ["10.0.0.1"] * 1001}, "1,000 entries"),
    ("/recipients/r", lambda: {"properties": dict.fromkeys(names(100_001), "")}, "100,000 values"),
    ("/recipients/r", lambda: {"shares": names(5000)}, "no share"),
]


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@pytest.mark.parametrize(("path", "body", "reason"), REFUSED, ids=[each[2] for each in REFUSED])
async def test_a_large_body_is_refused_without_the_write_lock(admin, method, path, body, reason):
    text = json.dumps(body(), separators=(",", ":"))
    reply = await admin.client.request(method, f"/api/v1{path}", data=text)
    assert reason in (await reply.json())["message"]
    assert reply.status == 400
    assert not admin.locks


@pytest.mark.parametrize(
    ("page", "fields", "reason"),
    [
        ("/edit-recipient", {"name": "new", "allowedIps": "10.0.0.1 " * 1001}, "1,000 entries"),
        ("/edit-recipient", {"name": "new", "properties": "a=1\n" * 100_001}, "100,000 values"),
        ("/edit-share", {"name": "new", "hideColumns": "a\n" * 20_001}, "20,000 entries"),
        ("/edit-share", {"name": "new", "shown": "a&" * 20_001}, "20,000 fields"),
        ("/add-tables?share=s", {f"table-{n}": f"/t{n}" for n in range(2001)}, "2,000 entries"),
    ],
)
async def test_so_is_a_large_form(admin, page, fields, reason):
    status, text = await admin.submit(page, **fields)
    assert (status, reason in text, admin.locks) == (400, True, [])


async def test_so_is_a_change_that_takes_too_long(admin, monkeypatch):
    body = {"schemas": [{"name": name} for name in names(300)]}
    with monkeypatch.context() as patch:
        patch.setattr(sizes, "_MOST_SECONDS", -1)
        status, text = await admin.call("PUT", "/shares/new", body)
    assert (status, "takes over" in text, admin.locks) == (400, True, [])
    assert (await admin.call("PUT", "/shares/new", body))[0] == 201


async def test_an_object_that_is_larger_already_can_still_be_edited(admin, monkeypatch):
    await admin.put("/recipients/r", shares=["s"], allowedIps=names(20, "10.0.0.{}/32"))
    monkeypatch.setitem(sizes.MOST_ENTRIES, "allowedIps", 10)
    assert (await admin.call("PATCH", "/recipients/r", {"shares": []}))[0] == 200


async def test_punctuation_in_a_text_is_not_counted(admin):
    for comment in ('[{,\\"' * 10_000, "\\", '"' + "[" * 100):
        await admin.put(
            "/recipients/r", comment=comment, properties={"a": ["[" * 100, "," * 200_000]}
        )
        assert json.loads((await admin.call("GET", "/recipients/r"))[1])["comment"] == comment


@pytest.mark.parametrize("key", ["columns", "hideColumns", "maskColumns", "rowFilter"])
def test_comparing_two_lists_takes_steps_in_proportion(key):
    def options(texts):
        values = {"maskColumns": dict.fromkeys(texts, "blank"), "rowFilter": f"a IN {(*texts,)}"}
        return TableOptions.from_values({key: values.get(key, texts)}, None)

    def calls(count):
        old, new = options(names(count)), options(names(count + 1)[::-1])
        with cProfile.Profile() as profile:
            assert len([*lifts(old, new), *endings(old, new)]) == 1
        return pstats.Stats(profile).total_calls

    assert calls(400) < 5 * calls(100)


def test_a_proof_that_is_too_long_is_given_up(monkeypatch):
    given, wanted = ("a = 1 AND b = 1",), "(a = 1 OR c = 1) AND (b = 1 OR c = 1)"
    assert implies.__wrapped__(given, wanted)
    monkeypatch.setattr("sharing_server.admin.consequences.filters._MOST_STEPS", 2)
    assert not implies.__wrapped__(given, wanted)


@pytest.mark.slow
def test_any_field_that_is_nested_deeply_gets_a_400(administered):
    server, acme = administered.serve_sales(selfRotation=True)
    admin, table = server.admin, "sales.eu.orders"
    places = [
        ("POST", f"{admin.url}/recipients/acme/rotate", admin, ("grace", "expires")),
        ("POST", f"{admin.url}/recipients/acme/invitations", admin, ("expires", "grace")),
        ("PUT", f"{admin.url}/recipients/acme", admin, ("allowedIps", "name", "properties")),
        ("PATCH", f"{admin.url}/recipients/acme", admin, ("allowedIps", "x-anchor")),
        ("PATCH", admin.url + table_path(table), admin, ("historyWindow", "window")),
        ("POST", f"{acme.endpoint}/rotate-secret", acme, ("grace",)),
    ]
    for method, url, caller, keys in places:
        for key in keys:
            for value in ("[" * 1000 + "]" * 1000, '{"a":' * 1000 + "1" + "}" * 1000):
                headers, body = {"Authorization": f"Bearer {caller.token}"}, f'{{"{key}":{value}}}'
                reply = requests.request(method, url, data=body, headers=headers)
                assert (reply.status_code, "32 deep" in reply.text) == (400, True), (url, key)

    form = "".join(f"--{n}\nContent-Type: multipart/x; boundary={n + 1}\n\n" for n in range(1200))
    headers = {"Content-Type": "multipart/form-data; boundary=0"}
    assert (
        requests.post(f"{acme.endpoint}/portal/sign-in", form, headers=headers).status_code == 400
    )
