"""The mistakes that a provider makes in its first days are named, with their remedy."""

import socket

import pytest

from tests.support.processes import eventually
from tests.support.tenants import write_recipient

pytestmark = pytest.mark.slow


def test_an_edit_that_names_a_missing_column_is_logged_before_anybody_reads(tenants):
    tenants.append()
    server = tenants.serve()
    server.admin.get("/shares")
    tenants.table["columns"] = ["id", "note"]
    tenants.save()
    eventually(lambda: "Every recipient is refused s.d.t" in server.log)
    assert "note" in server.log.partition("Every recipient is refused")[2]


def test_a_property_with_a_stray_space(tenants):
    tenants.append()
    write_recipient(tenants.folder / "recipients", "r1", tenant="t1 ")
    assert "The tenant of r1, 't1 ', matches only with its spaces" in tenants.run("check").output
    reply = tenants.serve().admin.put("/recipients/new", shares=["s"], properties={"tenant": " t2"})
    assert "' t2', matches only" in reply["warnings"][0]


def test_a_port_that_is_taken_is_named_by_its_own_key(tenants):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        tenants.save(metricsPort=taken.getsockname()[1])
        refused = tenants.run("serve", "-c", tenants.path)
    assert "Choose with metricsListen and metricsPort" in refused.log


def test_a_month_without_its_year(tenants):
    assert "'12' is not a month like 2030-01" in tenants.run("usage", "--month", "12").log


def test_the_usage_of_a_misspelled_recipient(tenants):
    tenants.serve().admin.put("/recipients/acme")
    assert "Is acne a recipient's name?" in tenants.run("usage", "--recipient", "acne").output


def test_a_filter_that_calls_a_function_is_told_how_to_name_a_property(tenants):
    tenants.table["rowFilter"] = "tenant = current_user()"
    tenants.save()
    assert "a whole value: ${recipient.NAME}" in tenants.run("check", "--offline").log
