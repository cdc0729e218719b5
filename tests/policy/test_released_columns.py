"""`columnsSince`: a column is shown from a version on, and the table keeps its id."""

import json
from functools import partial
from itertools import chain

import pyarrow as pa
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from tests.support.changing_columns import MASK_KEY, column_names, ids_in_order, places
from tests.support.gateway import CATALOG, Bucket
from tests.support.leaks import all_obtainable
from tests.support.logs import CHANGE_FEED, Log, field, masked, metadata, protocol, remove
from tests.support.processes import run
from tests.support.rows import column, deltalake_changes, deltalake_rows, rows_of
from tests.support.servers import DELTA, PARQUET, pages

pytestmark = pytest.mark.slow
PLAIN = ["id", "tenant"]
WAYS = {
    "listed": ({"columns": PLAIN}, {"columns": [*PLAIN, "currency"]}, {"currency": 2}),
    "unhidden": ({"hideColumns": ["currency"]}, {}, {"Currency": 2}),
    "one of two": ({"hideColumns": ["currency", "home"]}, {"hideColumns": "home"}, {"currency": 2}),
    "hashed": (
        {"columns": PLAIN, "maskColumns": {"tenant": "last4"}},
        {"columns": [*PLAIN, "currency"], "maskColumns": {"tenant": "last4", "currency": "hash"}},
        {"currency": 2},
    ),
    "masked all along": (
        {"hideColumns": "currency", "maskColumns": {"currency": "hash"}},
        {"maskColumns": {"currency": "hash"}},
        {"currency": {"version": 2, "wasIn": "maskColumns"}},
    ),
    "listed all along": (
        {"columns": [*PLAIN, "currency"], "hideColumns": "currency"},
        {"columns": [*PLAIN, "currency"]},
        {"currency": {"version": 2, "wasIn": "columns"}},
    ),
    "field": ({"columns": PLAIN}, {"columns": [*PLAIN, "home.zip"]}, {"home.zip": 2}),
    "rest of a struct": (
        {"columns": ["id", "home.city"]},
        {"columns": ["id", "home.city", "home.*"]},
        {"home.*": 2},
    ),
    "part of a struct": ({"hideColumns": "home"}, {"hideColumns": "home.zip"}, {"home": 2}),
    "filtered": (
        {"columns": PLAIN, "rowFilter": "id > 1"},
        {"columns": [*PLAIN, "currency"], "rowFilter": "id > 1"},
        {"currency": 2},
    ),
}


def write(root, *ids, currency="EUR", mode="append", **options):
    home = {"city": "Bonn", "zip": currency}
    rows = [
        {"id": id, "tenant": f"tenant {id}", "currency": currency, "home": home, "past": [home]}
        for id in ids
    ]
    table = pa.Table.from_pylist(rows)
    write_deltalake(root, table, mode=mode, configuration=CHANGE_FEED, **options)


@pytest.fixture
def root(tmp_path):
    """Versions 0 to 3, of three files each."""
    for version in range(4):
        write(tmp_path / "t", *range(3 * version, 3 * version + 3), partition_by=["tenant"])
    return tmp_path / "t"


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_releasing_keeps_the_id_and_the_order_of_files(serve, root, way):
    before, after, since = WAYS[way]
    policies = {"old": before, "new": after | {"columnsSince": since}, "whole": after}
    tables = {name: {"location": root, **keys} for name, keys in policies.items()}
    server = serve(tables, maskKey=MASK_KEY)
    assert server.metadata("new", version=1).lines == server.metadata("old", version=1).lines
    assert (
        server.metadata("new", version=2).metadata["id"]
        == server.metadata("old", version=2).metadata["id"]
    )
    assert ids_in_order(server, "new", 1) == ids_in_order(server, "old", 1)
    were, are = (ids_in_order(server, table, 2) for table in ("old", "new"))
    assert places(were) == places(are) and {*chain(*were)}.isdisjoint(chain(*are))
    old, new, whole = (server.rows(table, version=2) for table in policies)
    assert new == whole != old


def test_a_stream_sees_a_column_added_at_the_version(serve, root):
    keys = {"columns": [*PLAIN, "currency", "home.city"]}
    server = serve({"t": {"location": root, **keys, "columnsSince": {"currency": 2, "home": 3}}})
    expected = [(0, 2), (2, 3), (3, 4)]

    def schemas(*answers):
        lines = [line for each in answers for line in each.all("metaData")[1:]]
        lines = [
            line | line.get("deltaMetadata", {}) for line in answers[0].all("metaData")[:1] + lines
        ]
        return [
            (line["version"], len(json.loads(line["schemaString"])["fields"])) for line in lines
        ]

    for format in (PARQUET, DELTA):
        assert schemas(server.query("t", format, startingVersion=0))[-3:] == expected
        feed = server.changes("t", format, startingVersion=1, includeHistoricalMetadata=True)
        assert schemas(feed) == [(1, 2), *expected[1:]]
        paged = pages(partial(server.query, "t", format), startingVersion=1, maxFiles=2)
        assert schemas(*paged) == [(1, 2), *expected[1:]]
        rows = server.change_rows(starting_version=1, use_delta_format=format == DELTA)
        assert {(row["_commit_version"], row["currency"]) for row in rows} == {
            *((1, None), (2, "EUR"), (3, "EUR"))
        }
        before = server.changes("t", format, startingVersion=0, endingVersion=1)
        assert column_names(before) == PLAIN


@pytest.mark.parametrize("rows", [{}, {"rowFilter": "id >= 0"}], ids=["whole", "filtered"])
@pytest.mark.parametrize("how", ["update", "delete", "overwrite"])
def test_values_that_went_with_the_release_are_shown_nowhere(serve, tmp_path, how, rows):
    write(root := tmp_path / "t", 1, currency="earlier-secret")
    write(root, 2)
    if how == "update":
        fresh = "named_struct('city', 'Kiel', 'zip', 'x')"
        changed = {"currency": "'USD'", "home": fresh, "past": f"make_array({fresh})"}
        DeltaTable(root).update(changed, predicate="id = 1")
    elif how == "delete":
        DeltaTable(root).delete("id = 1")
    else:
        write(root, 2, mode="overwrite")
    write(root, 3, currency="later-value")
    since = {"currency": 2, "home.zip": 2, "past.zip": 2}
    server = serve({"t": {"location": root, "columnsSince": since, **rows}})
    everything = all_obtainable(server, range(4))
    assert b"later-value" in everything and b"earlier-secret" not in everything
    assert server.rows() == deltalake_rows(root)
    expected = deltalake_changes(root, 2, 2)
    for row in expected:
        if row["_change_type"] in ("delete", "update_preimage"):
            home = {"city": "Bonn", "zip": None}
            row |= {"currency": None, "home": home, "past": [home]}
        if rows:
            kinds = {"update_preimage": "delete", "update_postimage": "insert"}
            row["_change_type"] = kinds.get(row["_change_type"], row["_change_type"])
    found = server.change_rows(starting_version=2, ending_version=2, use_delta_format=True)
    assert found == rows_of(expected)


def test_rows_that_a_vector_deletes_at_the_release_go_without_the_column(serve, tmp_path):
    fields = field("id", "long"), field("pin", "string") | {"nullable": False}
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(*fields))
    log.commit(added := log.data("a", id=[1, 2], pin=["earlier-secret", "kept"]))
    log.commit(remove(added), masked(added, log.vector([0])))
    server = serve({"t": {"location": log, "columnsSince": {"pin": 2}}})
    assert b"earlier-secret" not in all_obtainable(server, range(3))
    assert server.rows() == [{"id": 2, "pin": "kept"}]
    assert server.change_rows(starting_version=2, use_delta_format=True) == [
        {"_change_type": "delete", "_commit_version": 2, "id": 1, "pin": None}
    ]
    assert json.loads(server.metadata().metadata["schemaString"])["fields"][1]["nullable"]


def test_hints_cannot_probe_a_column_before_its_release(serve, root):
    write(root, 12, currency="USD")
    server = serve({"t": {"location": root, "columnsSince": {"currency": 4}}})
    hint = {"predicateHints": ["currency = 'USD'"]}
    assert len(server.query(version=3, **hint).files) == 12
    assert len(server.query(version=4, **hint).files) == 1


def test_a_version_that_is_yet_to_come(serve, root):
    keys = {"columns": ["id", "currency"], "columnsSince": {"currency": 4}}
    server = serve({"t": {"location": root, **keys}})
    assert column_names(server.metadata()) == ["id"]
    explained = run(
        "explain", "s.d.t", "--as", "default", "-c", "config-0.yaml", folder=root.parent
    )
    assert "hidden: until version 4" in explained.output, explained.log
    write(root, 12)
    assert server.rows()[0] == {"currency": "EUR", "id": 0}


def test_a_released_partition_column_is_added_as_a_plain_one(serve, root):
    server = serve({"t": {"location": root, "columnsSince": {"tenant": 2}}})
    assert server.metadata().metadata["partitionColumns"] == []
    assert server.rows() == deltalake_rows(root)
    assert (
        column(server.rows(version=1)) == [*range(6)] and "tenant" not in server.rows(version=1)[0]
    )


def test_what_cannot_be_released_is_refused(serve, root):
    policies = {
        "misspelt": {"columnsSince": {"curency": 2}},
        "all": {"columns": ["id"], "columnsSince": {"id": 2}},
    }
    server = serve({name: {"location": root, **keys} for name, keys in policies.items()})
    for name in policies:
        assert server.query(name, version=1).status == server.query(name).status == 403
    assert "columnsSince: there is no column curency" in server.settled().log


def test_engines_get_each_version_with_its_own_columns(serve, root):
    old, new = (
        serve({"t": {"location": root, **keys}})
        for keys in ({"hideColumns": "currency"}, {"columnsSince": {"currency": 2}})
    )
    for version in range(4):
        expected = deltalake_rows(root, version)
        for row in expected if version < 2 else ():
            del row["currency"]
        assert Bucket(new).rows(version=version) == rows_of(expected)
    were, are = (each.get(f"{CATALOG}/d/tables/t").lines[0]["metadata"] for each in (old, new))
    assert were["table-uuid"] == are["table-uuid"] and were["location"] != are["location"]
    widths = {schema["schema-id"]: len(schema["fields"]) for schema in are["schemas"]}
    assert [widths[each["schema-id"]] for each in are["snapshots"]] == [4, 4, 5, 5]


def test_urls_end_when_a_release_is_taken_back_and_any_replica_makes_their_copies(serve, root):
    released = {"t": {"location": root, "columnsSince": {"currency": 2}}}
    keys = {"signingKeys": ["s" * 32]}
    first, second = serve(released, **keys), serve(released, stateDir="other", **keys)
    third = serve({"t": {"location": root, "hideColumns": "currency"}}, **keys)
    answers = first.query(version=1), first.query(), first.query(startingVersion=1)
    for url in (file["url"] for answer in answers for file in answer.files[::3]):
        own, other, ended = (
            requests.get(url.replace(f":{first.port}/", f":{each.port}/"))
            for each in (first, second, third)
        )
        assert own.ok and other.content == own.content and ended.status_code == 403
