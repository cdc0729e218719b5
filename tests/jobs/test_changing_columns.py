"""Packs and jobs follow a table's released and renamed columns."""

import pytest

from tests.support.changing_columns import ids_in_order
from tests.support.tenants import JOBS, caught_up

pytestmark = pytest.mark.slow
BEFORE = {"columns": ["id", "amount"]}


@pytest.mark.parametrize("masks", [{}, {"maskColumns": {"email": "hash"}}], ids=["plain", "hashed"])
def test_a_release_takes_one_more_pack_of_each_file_for_all_tenants(tenants, masks):
    tenants.append()
    tenants.table |= BEFORE
    server = tenants.serve(**JOBS)
    callers = [server.with_token(f"r{n}") for n in range(tenants.tenants)]
    were = [ids_in_order(caller, "t", 0) for caller in callers]
    assert len(tenants.stored("*.pack")) == 1

    tenants.table |= {"columns": ["id", "amount", "email"], "columnsSince": {"email": 2}, **masks}
    tenants.save()
    server.settled()
    callers[0].changes(startingVersion=0)
    caught_up(server, tenants.append())
    assert [ids_in_order(caller, "t", 0) for caller in callers] == were
    caught_up(server, tenants.update("id < 20", email="concat(email, '.new')"))
    prepared = tenants.stored()

    whole = tenants.table | {"name": "whole", "columnsSince": {}}
    snapshots = [caller.rows() for caller in callers]
    feeds = [caller.change_rows(starting_version=2) for caller in callers]
    assert not tenants.stored("*.parquet")
    for feed in feeds:
        assert {(row["_change_type"], row["email"] is None) for row in feed} == {
            ("delete", True),
            ("insert", False),
        }
    assert tenants.stored("*.pack") <= prepared

    tenants.config["shares"][0]["schemas"][0]["tables"].append(whole)
    tenants.save()
    server.settled()
    assert snapshots == [caller.rows("whole") for caller in callers]


def test_a_filter_on_a_renamed_column_still_makes_packs(tenants):
    tenants.append()
    tenants.table |= {"renameColumns": {"tenant": "customer"}}
    tenants.table["rowFilter"] = "customer = ${recipient.tenant}"
    server = tenants.serve()
    for n in range(tenants.tenants):
        rows = server.with_token(f"r{n}").rows()
        assert sorted(row["id"] for row in rows) == sorted(row["id"] for row in tenants.expected(n))
        assert {row["customer"] for row in rows} == {f"t{n}"}
    assert (len(tenants.stored("*.pack")), tenants.stored("*.parquet")) == (1, set())
