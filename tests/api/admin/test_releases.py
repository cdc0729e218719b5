"""The API and the console fill in `columnsSince`, so that a released column ends no stream."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support.administered import table_path
from tests.support.changing_columns import MASK_KEY, Orders, column_names
from tests.support.pages import column_field, console_of

pytestmark = pytest.mark.slow
ORDERS, SCHEMA = "sales.eu.orders", "/shares/sales/schemas/eu"


class Sales:
    """A share of acme's, and a lake in which orders is at version 2 and people at version 1."""

    def __init__(self, provider):
        self.lake = provider.folder / "lake"
        for name in ("orders", "people", "orders", "people", "orders"):
            self.append(name)
        self.server = provider.serve(maskKey=MASK_KEY)
        self.admin = self.server.admin
        self.admin.put("/shares/sales")
        self.acme = self.server.with_token(self.admin.onboard("acme", shares=["sales"]))

    def append(self, name):
        row = {"id": 1, "currency": "EUR", "home": {"city": "Bonn", "zip": "53111"}}
        write_deltalake(self.lake / name, pa.Table.from_pylist([row]), mode="append")

    def put(self, **keys):
        keys = {"location": str(self.lake / "orders"), "historyShared": True} | keys
        return self.admin.put(table_path(ORDERS), **keys)

    def patch(self, **keys):
        return self.admin.patch(table_path(ORDERS), **keys)

    def id(self, table=ORDERS):
        return self.acme.metadata(table).metadata["id"]

    def columns(self, table=ORDERS, **at):
        return column_names(self.acme.metadata(table, **at))


@pytest.fixture
def sales(administered):
    return Sales(administered)


def kinds(reply):
    return [(each["kind"], each["key"]) for each in reply["consequences"]]


def test_each_release_is_filled_in_and_keeps_the_id(sales):
    both = ["id", "currency"]
    for before, after, entries in (
        ({"columns": ["id"]}, {"columns": both}, {"currency": 2}),
        ({"hideColumns": ["currency"]}, {"hideColumns": []}, {"currency": 2}),
        ({"columns": ["id"]}, {"columns": ["id", "home.zip"]}, {"home.zip": 2}),
        ({"columns": ["id"]}, {"columns": ["id", "home.*"]}, {"home.*": 2}),
        ({"hideColumns": ["home"]}, {"hideColumns": ["home.zip"]}, {"home": 2}),
        (
            {"columns": ["id"]},
            {"columns": both, "maskColumns": {"currency": "hash"}},
            {"currency": 2},
        ),
        (
            {"columns": ["id"], "maskColumns": {"currency": "hash"}},
            {"columns": both},
            {"currency": {"version": 2, "wasIn": ["maskColumns"]}},
        ),
        (
            {"columns": both, "hideColumns": ["currency"]},
            {"hideColumns": None},
            {"currency": {"version": 2, "wasIn": ["columns"]}},
        ),
        (
            {"columns": ["id"], "hideColumns": ["currency"]},
            {"columns": both, "hideColumns": None},
            {"currency": {"version": 2, "wasIn": ["hideColumns"]}},
        ),
    ):
        sales.put(**before)
        id, earlier, latest = (
            sales.id(),
            sales.acme.rows(ORDERS, version=1),
            sales.acme.rows(ORDERS),
        )
        reply = sales.patch(**after)
        assert reply["columnsSince"] == entries and {kind for kind, _ in kinds(reply)} == {"lifted"}
        assert (sales.id(), sales.acme.rows(ORDERS, version=1)) == (id, earlier)
        assert sales.acme.rows(ORDERS) != latest
        sales.admin.delete(table_path(ORDERS))


def test_releases_follow_each_other_and_can_be_taken_back(sales):
    sales.put(columns=["id"])
    id = sales.id()
    foreseen = sales.admin.call(
        "PATCH", table_path(ORDERS), {"columns": ["id", "currency"]}, dryRun="true"
    )
    assert kinds(foreseen) == [("lifted", "columns")] and sales.columns() == ["id"]
    sales.put(columns=["id", "currency"])
    (entry,) = sales.admin.get("/trail", maxResults=1)["items"]
    assert (entry["before"]["columns"], entry["after"]["columnsSince"]) == (["id"], {"currency": 2})
    sales.append("orders")
    again = sales.put(columns=["id", "currency"])
    assert (again["columnsSince"], kinds(again)) == ({"currency": 2}, [])
    assert sales.patch(columns=["id", "currency", "home.city"])["columnsSince"] == {
        "currency": 2,
        "home.city": 3,
    }
    hidden_again = sales.patch(columns=["id", "home.city"])
    assert (hidden_again["columnsSince"], kinds(hidden_again)) == (
        {"home.city": 3},
        [("ended", "columns")],
    )
    assert kinds(sales.patch(columnsSince={"home.city": 1})) == [("lifted", "columnsSince")]
    assert sales.id() == id and sales.columns(version=1) == ["id", "home"]
    assert kinds(sales.patch(columnsSince=None)) == [
        ("lifted", "columnsSince"),
        ("restarted", "id"),
    ]
    assert sales.id() != id


def test_the_rest_of_a_struct_is_released_at_a_version_of_its_own(sales):
    sales.put(hideColumns=["home"])
    id = sales.id()
    sales.patch(hideColumns=["home.zip"])
    sales.append("orders")
    assert sales.patch(hideColumns=[])["columnsSince"] == {"home": 2, "home.zip": 3}
    assert sales.acme.rows(ORDERS, version=2)[0]["home"] == {"city": "Bonn"} and sales.id() == id


def test_nothing_is_filled_in_where_it_would_save_no_stream(sales):
    sales.put(columns=["id"])
    reply = sales.patch(columns=["id", "currency"], rowFilter="id > 0")
    assert "columnsSince" not in reply and ("restarted", "id") in kinds(reply)
    sales.patch(historyShared=False)
    assert "columnsSince" not in sales.patch(columns=["id", "currency", "home.zip"])


def test_a_table_that_does_not_open_needs_the_version_from_the_request(sales):
    sales.put(location=str(sales.lake / "gone"), columns=["id"])
    body = {"columns": ["id", "currency"]}
    assert "give the version under columnsSince" in sales.admin.refusal(
        409, "PATCH", table_path(ORDERS), body
    )
    assert kinds(sales.patch(**body, columnsSince={"currency": 7})) == [("lifted", "columns")]


def test_a_store_that_is_away_is_a_reason_to_try_again(administered):
    administered.config["admin"]["allowedLocations"] = ["s3://lake"]
    keys = {"access_key_id": "key", "secret_access_key": "secret"}
    store = {"prefix": "s3://lake", "endpoint": "http://127.0.0.1:9", "options": keys}
    admin = administered.serve(storage=[store]).admin
    admin.put("/shares/sales")
    admin.put(table_path(ORDERS), location="s3://lake/t", historyShared=True, columns=["id"])
    body = {"columns": ["id", "currency"]}
    assert "Nothing was stored" in admin.refusal(503, "PATCH", table_path(ORDERS), body)


@pytest.mark.parametrize("holder", ["/shares/sales", SCHEMA])
def test_a_change_of_defaults_gives_each_table_its_own_version(sales, holder):
    sales.admin.put(SCHEMA, discover=str(sales.lake))
    sales.admin.patch(holder, tableDefaults={"historyShared": True, "hideColumns": ["currency"]})
    sales.put()
    sales.admin.put(table_path("sales.eu.few"), location=str(sales.lake / "orders"), columns=["id"])
    tables = [f"sales.eu.{name}" for name in ("orders", "people", "few")]
    ids = [*map(sales.id, tables)]
    reply = sales.admin.patch(holder, tableDefaults={"hideColumns": []})
    assert {kind for kind, _ in kinds(reply)} == {"lifted"} and [*map(sales.id, tables)] == ids
    for table, version in zip(tables, (2, 1), strict=False):
        assert "currency" in sales.columns(table, version=version)
        assert "currency" not in sales.columns(table, version=version - 1)
    defaults = sales.admin.get(SCHEMA)["tableDefaults"]
    assert defaults["columnsSince"] == {"currency": {"tables": {"people": 1}}}

    sales.append("later")
    earlier = {"columnsSince": {"currency": {"tables": {"people": 0}}}}
    reply = sales.admin.patch(SCHEMA, tableDefaults=earlier)
    assert [(c["kind"], c["subject"]) for c in reply["consequences"]] == [("lifted", tables[1])]
    sales.append("orders")
    path = table_path(tables[2])
    reply = sales.admin.patch(path, columns=["id", "currency"])
    assert reply["columnsSince"] == {"currency": {"version": 3, "wasIn": ["hideColumns"]}}
    assert [*map(sales.id, tables)] == ids


def test_the_console_fills_it_in_though_commits_land_while_it_asks(sales):
    sales.put(hideColumns=["currency"])
    id, console = sales.id(), console_of(sales.server)
    question = console.open("edit-table", name=ORDERS).submit({column_field("currency"): "shown"})
    assert "currency is no longer hidden" in question.text and "restarted" not in question.text
    sales.append("orders")
    assert "Saved" in question.confirm().text
    assert sales.id() == id and "currency" in sales.columns()

    form = console.open("edit-table", name=ORDERS)
    assert form.fields["columnsSince"] == "currency = 3"
    assert "is not a version" in form.submit(columnsSince="currency = soon").text
    question = form.submit(columnsSince="")
    assert "currency is shown before version 3" in question.text and "restarted" in question.text
    assert "Saved" in question.confirm().text and "currency" in sales.columns(version=0)


def test_the_console_mends_a_policy_after_a_rename(sales):
    orders = Orders(sales.lake / "mapped")
    orders.append(1)
    sales.put(location=str(orders), columns=["id", "amount"], maskColumns={"amount": "hash"})
    id, rows, console = sales.id(), sales.acme.rows(ORDERS), console_of(sales.server)
    orders.rename(amount="total")
    question = console.open("edit-table", name=ORDERS).submit(renameColumns="total = amount")
    assert "total is shown as amount" in question.text and "lifted" not in question.text
    assert "Saved" in question.confirm().text
    assert (sales.id(), sales.acme.rows(ORDERS)) == (id, rows)
    assert console.open("edit-table", name=ORDERS).fields[column_field("total")] == "hash"
