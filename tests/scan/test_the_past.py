"""A deleted row or a dropped column goes only to those who may read a version that showed it."""

import io
import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from tests.support.gateway import Bucket, loaded
from tests.support.leaks import all_obtainable, copies_in
from tests.support.logs import (
    CHANGE_FEED,
    EPOCH_MS,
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
from tests.support.processes import eventually
from tests.support.servers import DELTA, PARQUET, pages

DELETED, DROPPED = "a-deleted-row", "a-dropped-column"
pytestmark = pytest.mark.slow


class Erased(Log):
    """1: three files. 2: deletes id 2. 3: drops the column that `old` has. 4: adds id 6."""

    def __init__(self, root, mode="name"):
        self.mode, self.fields = (
            mode,
            [mapped("id", "long", 1), mapped("name", "string", 2), mapped("ssn", "string", 3)],
        )
        super().__init__(root, protocol("deletionVectors", "columnMapping"), self.metadata())
        vector, old = (
            self.file("vector", {1: "Ada", 2: DELETED}),
            self.file("old", {3: "Cy"}, DROPPED),
        )
        self.commit(vector, old, self.file("clean", {4: "Di"}))
        self.commit(remove(vector), masked(vector, self.vector([1])))
        self.fields.pop()
        self.commit(self.metadata())
        self.commit(self.file("new", {6: "Ed"}))

    def metadata(self):
        mapping = {"delta.columnMapping.mode": self.mode, "delta.columnMapping.maxColumnId": "9"}
        return metadata(*self.fields, configuration=CHANGE_FEED | mapping)

    def file(self, name, names, ssn=None):
        columns = {"col-1": [*names], "col-2": [*names.values()]} | (
            {"col-3": [ssn]} if ssn else {}
        )
        rows = pa.table(columns)
        schema = pa.schema(f.with_metadata({"PARQUET:field_id": f.name[4:]}) for f in rows.schema)
        added = self.data(name, **columns)
        pq.write_table(rows.cast(schema), self.root / name)
        bounds = f'"maxValues":{{"col-2":"{max(names.values())}","col-3":"{ssn}"}}'
        added["add"]["size"] = (self.root / name).stat().st_size
        added["add"]["stats"] = f'{{"numRecords":{len(names)},{bounds}}}'
        return added


LATEST = [{"id": id, "name": name} for id, name in ((1, "Ada"), (3, "Cy"), (4, "Di"), (6, "Ed"))]


def contents(answer):
    return [
        pq.read_table(io.BytesIO(requests.get(file["url"]).content)).to_pylist()
        for file in answer.files
    ]


@pytest.mark.parametrize("mode", ["name", "id"])
@pytest.mark.parametrize(
    "keys", [{"historyShared": False}, {"startVersion": 3}, {"historyWindow": "1d"}]
)
def test_only_the_files_that_hold_the_past_are_copied_and_no_door_gives_it(
    serve, tmp_path, keys, mode
):
    server = serve({"t": {"location": Erased(tmp_path / "t", mode)} | keys})
    answer = server.query("t", DELTA)
    assert len(answer.names) == 4 and {"clean", "new"} == {"clean", "new", "old", "vector"} & {
        *answer.names
    }
    assert len(copies_in(tmp_path / ".sharing-server")) == 2
    assert answer.metadata["id"] == "table-id" and "deletionVector" not in str(answer.files)
    assert server.rows(use_delta_format=True) == server.rows(use_delta_format=False) == LATEST
    assert Bucket(server).rows() == LATEST
    paged = [
        file for page in pages(server.query, capabilities=DELTA, maxFiles=1) for file in page.files
    ]
    assert [file["id"] for file in paged] == [file["id"] for file in answer.files]
    found = all_obtainable(server, range(5))
    assert b"Ada" in found and DELETED.encode() not in found and DROPPED.encode() not in found


@pytest.mark.parametrize("keys", [{}, {"historyShared": False, "purgeDeletedRows": False}])
def test_originals_and_descriptors_go_out_with_the_whole_history_or_when_asked_for(
    serve, tmp_path, keys
):
    answer = serve({"t": {"location": Erased(tmp_path / "t")} | keys}).query("t", DELTA)
    assert answer.names == ["clean", "new", "old", "vector"]
    assert [file["name"] for file in answer.files if "deletionVector" in file] == ["vector"]
    assert copies_in(tmp_path / ".sharing-server") == []


def test_a_stream_from_the_start_version_has_every_later_change_and_no_earlier_row(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    first = log.append(1, 2, 3, 4)
    log.commit(remove(first), second := masked(first, log.vector([0])))
    log.append(5)
    log.commit(remove(second), third := masked(first, log.vector([0, 1])))
    log.commit(remove(third))
    server = serve({"t": {"location": log, "startVersion": 3}})
    for use_delta_format in (True, False):
        changes = server.change_rows(starting_version=3, use_delta_format=use_delta_format)
        assert sorted(
            (row["_commit_version"], row["_change_type"], row["id"]) for row in changes
        ) == [
            (3, "insert", 5),
            (4, "delete", 2),
            (5, "delete", 3),
            (5, "delete", 4),
        ]
    for answer in (
        server.changes("t", DELTA, startingVersion=3),
        server.query("t", DELTA, startingVersion=3),
    ):
        assert 1 not in [row["id"] for rows in contents(answer) for row in rows]


def test_the_commit_at_the_start_version_does_not_show_what_it_deleted(serve, tmp_path):
    server = serve({"t": {"location": Erased(tmp_path / "t"), "startVersion": 2}})
    assert DELETED.encode() not in all_obtainable(server, range(5))


def test_replicas_that_share_no_location_answer_each_others_urls_and_pages(serve, tmp_path):
    table = {"t": {"location": Erased(tmp_path / "t"), "historyShared": False}}
    first, second = (serve(table, stateDir=name, signingKeys=["k" * 32]) for name in "ab")
    for format in (DELTA, PARQUET):
        files = first.query("t", format).files
        for url in (file["url"] for file in files):
            elsewhere = requests.get(url.replace(f":{first.port}/", f":{second.port}/"))
            assert (elsewhere.status_code, elsewhere.content) == (200, requests.get(url).content)
        token = first.query("t", format, maxFiles=1).end["nextPageToken"]
        rest = second.query("t", format, maxFiles=9, pageToken=token).files
        assert [file["id"] for file in rest] == [file["id"] for file in files[1:]]


def test_the_default_location_is_bounded_and_a_refusal_gives_the_remedy(serve, tmp_path):
    tables = {name: {"location": Erased(tmp_path / name), "historyShared": False} for name in "tu"}
    assert serve(tables, stateDir="roomy").query("t", DELTA).status == 200

    def used(state):
        return sum(
            file.stat().st_size for file in (tmp_path / state).glob("copies/*/*/[cm][oa][pn]*/*")
        )

    most = used("roomy") * 3 // 2
    server = serve(tables, stateDir="tight", copyBytes=most)
    earlier = server.query("t", DELTA)
    remedy = "raise copyBytes, or set rewriteLocation"
    assert remedy in server.query("u", DELTA).refusal(503)
    assert remedy in serve(tables, stateDir="tiny", copyBytes=most // 3).query("u", DELTA).refusal()

    def age():
        for file in (tmp_path / "tight/copies").rglob("*"):
            os.utime(file, (time.time() - 3600,) * 2)

    age()
    assert server.rows("u", use_delta_format=True) == LATEST and used("tight") <= most
    age()
    assert sum(map(len, contents(earlier))) == 4 and used("tight") <= most


def test_keys_that_are_older_than_a_grant_open_no_version_before_it(provider):
    log = Log(
        provider.folder / "u", protocol(), metadata(field("id", "long"), field("ssn", "string"))
    )
    log.commit(old := log.data("old", id=[1], ssn=[DROPPED]))
    caller = provider.serve().with_token(provider.add("acme", 1))
    eventually(lambda: caller.get("/shares").status == 200)
    bucket = Bucket(caller)
    log.commit(metadata(), remove(old), log.data("new", id=[1]), at_ms=int(time.time() * 1000))
    provider.table.clear()
    provider.table.update(name="t", location=str(log))
    provider.save()
    eventually(lambda: caller.query().names == ["new"])
    assert bucket.rows() == [{"id": 1}]
    assert len(loaded(caller)["metadata"]["snapshots"]) == 1
    for kind in ("json", "checkpoint.parquet"):
        assert bucket.refusal(f"_delta_log/{1:020}.{kind}")
    assert b"ssn" not in all_obtainable(caller, range(3))


@pytest.mark.parametrize("keys", [{"hideColumns": ["ssn"]}, {"maskColumns": {"ssn": "blank"}}])
@pytest.mark.parametrize("is_watched", [True, False])
def test_a_column_that_was_hidden_stays_so_under_another_name(serve, tmp_path, keys, is_watched):
    log = Erased(tmp_path / "t")
    log.fields.append(mapped("ssn", "string", 4))
    log.commit(log.metadata(), log.data("with-ssn", **{"col-1": [7], "col-4": ["123-45"]}))
    table = {"t": {"location": log} | keys}
    server = serve(table)
    assert b"123-45" not in all_obtainable(server, [5])
    if not is_watched:
        server.stop()
    log.fields[-1]["name"] = "ssn_old"
    log.commit(log.metadata())
    log.fields.append(mapped("ssn", "string", 5))
    log.commit(log.metadata())
    if is_watched:
        assert b"123-45" not in all_obtainable(server, range(8))
        server.stop()
    log.checkpoint()
    log.clean_up(before=7)
    later = serve(table)
    assert len(later.rows()) == 5 and b"123-45" not in all_obtainable(later, range(8))
    assert "123-45" in str(serve({"t": log}).rows())


@pytest.mark.parametrize("filter", [{}, {"rowFilter": "id > 0"}])
def test_an_update_of_only_what_is_hidden_or_masked_is_no_change(serve, tmp_path, filter):
    home = {"type": "struct", "fields": [field("city", "string"), field("street", "string")]}
    scores = {"type": "array", "elementType": "double", "containsNull": True}
    columns = (
        field("id", "long"),
        field("ssn", "string"),
        field("home", home),
        field("scores", scores),
    )
    log = Log(tmp_path / "t", protocol(), metadata(*columns))

    def images(name, kind, *rows):
        return cdc(
            log.data(
                name,
                id=[id for id, *_ in rows],
                ssn=[ssn for _, ssn, *_ in rows],
                home=[{"city": city, "street": street} for *_, city, street in rows],
                scores=[[float("nan"), None]] * len(rows),
                _change_type=[kind] * len(rows),
            )
        )

    log.commit(
        images(
            "a", "update_preimage", (1, "a", "Ulm", "x"), (2, "b", "Ulm", "x"), (3, "c", "Ulm", "x")
        ),
        images(
            "b",
            "update_postimage",
            (3, "c", "Kiel", "x"),
            (2, "b", "Ulm", "y"),
            (1, "z", "Ulm", "x"),
        ),
    )
    log.commit(
        images("c", "update_preimage", (1, "z", "Ulm", "x")),
        images("d", "update_postimage", (1, "y", "Ulm", "x")),
    )
    keys = {"hideColumns": ["home.street"], "maskColumns": {"ssn": "blank"}} | filter
    server = serve({"t": {"location": log} | keys})
    for use_delta_format in (True, False):
        changes = server.change_rows(starting_version=1, use_delta_format=use_delta_format)
        assert sorted((row["id"], row["home"]["city"]) for row in changes) == [
            (3, "Kiel"),
            (3, "Ulm"),
        ]
    assert server.changes(startingVersion=2).files == []


def test_a_history_window_goes_by_commit_info_where_the_files_are_newer(serve, tmp_path):
    log, now = Log(tmp_path / "t"), int(time.time() * 1000)
    for id, written in ((1, EPOCH_MS), (2, EPOCH_MS + 1), (3, now)):
        log.commit(
            {"commitInfo": {"timestamp": written}}, log.data(f"{id}", id=[id]), at_ms=now + id
        )
    os.utime(log.path(0))
    server = serve({"t": {"location": log, "historyWindow": "1d"}})
    assert [server.query(version=version).status for version in range(4)] == [400, 400, 200, 200]


def test_a_dropped_column_is_found_behind_any_number_of_vacuumed_files(serve, tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("old", "string")))
    kept = log.data("kept", id=[1], old=["dropped"])
    log.commit(*(add(f"gone{n}") for n in range(40)), kept)
    log.commit(metadata())
    names = serve({"t": {"location": log, "historyShared": False}}).query().names
    assert len(names) == 41 and "kept" not in names
