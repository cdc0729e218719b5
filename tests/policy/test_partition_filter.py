"""partitionFilter is policy: it binds every answer, or the request is refused."""

import pyarrow as pa
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from tests.support.logs import (
    CHANGE_FEED,
    Log,
    add,
    cdc,
    field,
    mapped,
    masked,
    metadata,
    protocol,
    remove,
)
from tests.support.processes import eventually, run
from tests.support.rows import deltalake_changes, deltalake_rows
from tests.support.servers import DELTA


def sliced(log, **filter):
    return {"t": {"location": log, "partitionFilter": filter}}


@pytest.mark.parametrize("use_delta_format", [False, True])
def test_rows_and_changes_are_those_of_the_slice(serve, tmp_path, use_delta_format):
    root = tmp_path / "t"
    rows = {"id": range(8), "org": ["a", "b", "c", None] * 2, "day": [1] * 4 + [2] * 4}
    write_deltalake(root, pa.table(rows), partition_by=["org", "day"], configuration=CHANGE_FEED)
    DeltaTable(root).update({"org": "'a'"}, predicate="id = 2")
    DeltaTable(root).delete("id = 1")
    server = serve(sliced(root, ORG=["a", "b"], day=1))

    def ours(rows):
        return [row for row in rows if row["org"] in ("a", "b") and row["day"] == 1]

    assert server.rows(use_delta_format=use_delta_format) == ours(deltalake_rows(root))
    assert server.rows(version=0, use_delta_format=use_delta_format) == ours(
        deltalake_rows(root, 0)
    )
    changes = server.change_rows(starting_version=0, use_delta_format=use_delta_format)
    assert changes == ours(deltalake_changes(root, 0))
    query = server.query()
    for answer in (query, server.metadata()):
        assert (answer.metadata["numFiles"], answer.metadata["size"]) == (
            2,
            sum(f["size"] for f in query.files),
        )


@pytest.mark.parametrize(
    ("type", "wanted", "same", "different"),
    [
        ("long", "042", "42", "420"),
        ("long", "9007199254740993", "9007199254740993", "9007199254740992"),
        ("string", "42", "42", "042"),
        ("string", "Acme", "Acme", "acme"),
        ("string", "None", "None", None),
        ("boolean", "TRUE", "true", "false"),
        ("decimal(38,2)", "1" * 35 + ".5", "1" * 35 + ".50", "1" * 35 + ".51"),
        ("date", "2026-01-02", "2026-01-02", ""),
        (
            "timestamp",
            "2026-01-01T01:00+01:00",
            "2026-01-01 00:00:00",
            "2026-01-01 00:00:00.000001",
        ),
    ],
)
@pytest.mark.slow
def test_values_are_compared_in_the_columns_type(serve, tmp_path, type, wanted, same, different):
    log = Log(tmp_path / "t", protocol(), metadata(field("p", type), partition_by=["p"]))
    log.commit(
        add("same", partition={"p": same}),
        add("different", partition={"p": different}),
        add("none"),
    )
    assert serve(sliced(log, p=wanted)).query().names == ["same"]


def test_change_files_are_chosen_before_slicing(provider):
    one, two = provider.file(1, 11), provider.file(2, 21)
    provider.log.commit(remove(one), provider.file(1, 13), remove(two), cdc(provider.file(2, 0)))
    caller = provider.serve().with_token(None)
    caller.token = provider.add("acme", 1)
    eventually(lambda: caller.version().status == 200)
    assert caller.changes(startingVersion=3).files == []
    assert caller.query(startingVersion=3).names == ["11", "13"]


def test_it_refuses_versions_that_are_not_partitioned_so(serve, tmp_path):
    columns = field("id", "long"), field("p", "integer")
    log = Log(tmp_path / "t", protocol(), metadata(*columns), add("mixed"))
    log.commit(
        metadata(*columns, partition_by=["p"]), remove(add("mixed")), add("a", partition={"p": "1"})
    )
    server = serve(sliced(log, p=1))
    assert server.query().names == ["a"]
    for answer in (
        server.query(version=0),
        server.metadata(version=0),
        server.query(startingVersion=0, endingVersion=0),
    ):
        assert "policy" in answer.refusal(403)
    assert "replaced" in server.query(startingVersion=1).refusal()
    assert "policy" in serve(sliced(log, p="1 OR 1=1")).query().refusal(403)
    assert "policy" in serve(sliced(log, absent=1)).version().refusal(403)
    log.commit(add("b", partition={"p": "garbage"}))
    assert "garbage" not in server.query().refusal()


def test_mapped_columns_and_other_tenants_vectors(serve, tmp_path):
    mapping = {"delta.columnMapping.mode": "name"}
    definition = metadata(mapped("p", "string", 1), partition_by=["p"], configuration=mapping)
    log = Log(tmp_path / "t", protocol("columnMapping", "deletionVectors"), definition)
    theirs = masked(add("theirs", partition={"col-1": "b"}), log.vector([0]))
    log.commit(add("ours", partition={"col-1": "a"}), theirs)
    answer = serve(sliced(log, p="a")).query("t", DELTA)
    assert (answer.names, "deletion_vector" in answer.text) == (["ours"], False)


def test_a_table_adds_to_its_schemas_filter(provider):
    provider.config["shares"][0]["schemas"][0]["tableDefaults"] = {"partitionFilter": {"tenant": 2}}
    provider.table["partitionFilter"] = {}
    token = provider.add("acme", 1)
    assert provider.serve().with_token(token).query().names == ["21", "22"]


@pytest.mark.slow
def test_a_changed_slice_has_a_new_id_and_ends_tokens_and_urls(provider):
    tokens = [provider.add(name, tenant) for name, tenant in (("a", 1), ("b", 1), ("c", 2))]
    server = provider.serve()
    a, b, c = (server.with_token(token) for token in tokens)
    first = a.query(maxFiles=1, includeRefreshToken=True)
    # Recipients' checkpoints hold this id, so no release may change it.
    assert first.metadata["id"] == "9cca4c24-23a3-595c-ba01-0eeaf8ef18bc"
    assert (
        first.metadata["id"]
        == b.changes(startingVersion=0).metadata["id"]
        != c.metadata().metadata["id"]
    )
    follow = ["follow", a.url(), "--checkpoint", "offset.json", "--available-now"]
    assert run(*follow, folder=provider.folder).status == 0

    provider.table["partitionFilter"] = {"tenant": ["${recipient.tenant}", 2]}
    provider.save()
    eventually(lambda: a.metadata().metadata["id"] != first.metadata["id"])
    assert requests.get(first.files[0]["url"]).status_code == 403
    assert (
        "access has changed" in a.query(maxFiles=1, pageToken=first.end["nextPageToken"]).refusal()
    )
    assert "access has changed" in a.query(refreshToken=first.end["refreshToken"]).refusal()
    assert "your part of it changed" in run(*follow, folder=provider.folder).log


def test_check_tries_a_filter_with_and_without_a_recipient(provider):
    provider.add("acme", 1), provider.issue("add", "bare", "--share", "s")
    assert "ok   s.d.t: version 2, 4 files" in run("check", folder=provider.folder).output
    assert (
        "ok   s.d.t: version 2, 2 files"
        in run("check", "--as", "acme", folder=provider.folder).output
    )
    assert 'property "tenant"' in run("check", "--as", "bare", folder=provider.folder).output
    provider.table["partitionFilter"] = {"id": "${recipient.tenant}"}
    provider.save()
    assert "id is not a partition column" in run("check", folder=provider.folder).output
