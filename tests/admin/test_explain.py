"""`explain`, and the warnings of `recipient add`."""

import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support.features import HIDES, SECRET, People
from tests.support.leaks import copies_in
from tests.support.processes import run
from tests.support.rows import rows_of


def explain(provider, *flags, table="s.d.t", name="acme"):
    return run("explain", table, "--as", name, *flags, folder=provider.folder)


@pytest.fixture
def token(provider):
    provider.table.update(location=str(People(provider.folder / "people")), **HIDES)
    provider.table.update(columns=["id", "name", "home.*"], maskColumns={"name": "hash"})
    provider.table.update(partitionFilter={"country": ["DE", "NO"]}, startVersion=2)
    provider.save(rewriteLocation="copies", maskKey="k" * 32)
    return provider.add("acme", "DE")


def test_it_shows_what_the_recipient_then_reads(provider, token):
    found = json.loads(explain(provider, "--json").output)
    caller = provider.serve().with_token(token)
    files = caller.query().files
    assert rows_of(found["sample"]) == caller.rows()
    assert found["counts"] == {"rows": 3, "files": 2, "bytes": sum(f["size"] for f in files)}
    assert found["tableCounts"]["rows"] == 6
    assert {c["name"]: c["mask"] or c["hiddenBy"] for c in found["columns"]} == {
        "id": None,
        "name": "hash",
        f"email-{SECRET}": "hideColumns",
        "home.city": None,
        "home.street": "hideColumns",
        "country": "columns",
    }
    assert found["rowFilter"] == "country = 'DE' AND name NOT LIKE 'x%'"
    assert (found["partitionFilter"], found["earliestVersion"]) == ({"country": ["DE", "NO"]}, 2)
    assert found["clients"]["parquet-format clients"] is None


@pytest.mark.parametrize("rows", [0, 1, 2])
@pytest.mark.slow
def test_in_words(provider, token, rows):
    text = explain(provider, "--rows", rows).output
    assert text.count('"home":{"city":"Bonn"}') == rows
    for part in (
        "masked: hash",
        "hidden: not under columns",
        "3 rows, 2 files",
        "Readable by Spark",
    ):
        assert part in text


def test_a_table_without_a_policy_is_read_in_place(provider):
    provider.table.update(location=str(People(provider.folder / "people")), partitionFilter={})
    provider.save()
    provider.add("acme", 1)
    found = json.loads(explain(provider, "--json", "--rows", 99).output)
    assert sorted(row["id"] for row in found["sample"]) == [1, 3, 4, 5, 6, 7]
    assert not found["getsCopies"] and not copies_in(provider.folder / ".sharing-server")


def test_values_stay_text(provider):
    write_deltalake(provider.folder / "odd", pa.table({"a\x1b[2J": ["\x9b'"]}))
    provider.table.update(
        location="odd", partitionFilter={}, rowFilter="`a\x1b[2J` = ${recipient.tenant}"
    )
    provider.save(rewriteLocation="copies")
    provider.add("acme", "\x9b'")
    text = explain(provider).output
    assert "= '\\x9b\\''" in text
    assert not {"\x1b", "\x9b"} & set(text)


def test_it_says_why_a_recipient_gets_nothing(provider):
    provider.add("acme", "one")
    provider.issue("add", "bare", "--share", "s")
    for table, name, cause in (
        ("s.d.t", "acme", "partitionFilter: tenant: 'one' is not a valid integer"),
        ("s.d.t", "bare", "it lacks the property tenant"),
        ("other.d.t", "acme", "it lacks the share other"),
        ("s.d.t", "nobody", 'there is no recipient "nobody"'),
        ("s.d.nope", "acme", 'there is no table "s.d.nope"'),
    ):
        command = explain(provider, table=table, name=name)
        assert (command.status, cause in command.log) == (1, True), command.log


def test_a_grant_that_cannot_work_is_warned_of(provider):
    def warnings(*arguments):
        command = provider.recipient(*arguments)
        assert command.status == 0
        return [line for line in command.log.splitlines() if line.startswith("warning")]

    lacking = "warning: {} cannot read s.d.t: it lacks the property tenant."
    assert warnings("add", "good", "--share", "s", "--property", "tenant=1") == []
    assert warnings("add", "bare", "--share", "s") == [lacking.format("bare")]
    (warning,) = warnings("add", "odd", "--share", "s", "--property", "tenant=one")
    assert "'one' is not a valid integer" in warning
    assert warnings("add", "later", "--share", "other") == []
    assert warnings("grant", "later", "s") == [lacking.format("later")]
