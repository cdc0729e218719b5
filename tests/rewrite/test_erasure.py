"""Copies of vacuumed files, and `purge`."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from sharing_server.scan import sources
from tests.support.features import SECRET
from tests.support.leaks import copies_in
from tests.support.logs import CHANGE_FEED
from tests.support.processes import run
from tests.support.rows import column


@pytest.fixture
def root(tmp_path):
    for id, name in ((1, SECRET), (2, "Bo")):
        rows = pa.table({"id": [id], "name": [name], "pin": [0]})
        write_deltalake(tmp_path / "t", rows, mode="append", configuration=CHANGE_FEED)
    DeltaTable(tmp_path / "t").create_checkpoint()
    return tmp_path / "t"


def vacuum(root):
    DeltaTable(root).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def holders(folder):
    """The files under the server's own folders that hold the secret."""
    paths = (
        p
        for name in ("copies", ".sharing-server")
        for p in (folder / name).rglob("*")
        if p.is_file()
    )
    return [
        path
        for path in paths
        if SECRET.encode() in path.read_bytes()
        or (path.suffix == ".parquet" and SECRET in str(pq.read_table(path)))
    ]


def purge(folder, *flags, name="s.d.t"):
    command = run("purge", name, "-c", "config-0.yaml", *flags, folder=folder)
    assert command.status == 0, command.log
    return json.loads(command.output) if flags else command.output


def with_many_files_assumed():
    sources._WORTH_THE_LATEST_FILES = 1


@pytest.mark.parametrize("prepare", [None, with_many_files_assumed])
@pytest.mark.parametrize("policy", [{"hideColumns": "pin"}, {"rowFilter": "pin = 0"}])
@pytest.mark.slow
def test_no_request_gets_a_copy_once_its_source_is_vacuumed(serve, root, policy, prepare):
    tables = {"t": {"location": root, **policy}}
    one, other = (serve(tables, prepare=prepare, rewriteLocation="copies") for _ in range(2))
    earlier = one.query(includeRefreshToken=True)
    DeltaTable(root).delete("id = 1")
    for server in (one, other):
        assert column(server.rows(version=1)) == [1, 2]
        assert column(server.change_rows(starting_version=0)) == [1, 1, 2]
    vacuum(root)
    for server in (one, other):
        for answer in (
            *(server.query(version=1), server.query(version=0, limitHint=1)),
            *(server.query(startingVersion=0), server.changes(startingVersion=2)),
            server.query(refreshToken=earlier.end["refreshToken"]),
        ):
            assert "most likely vacuumed" in answer.refusal()
        assert column(server.rows()) == [2]
    assert sorted(requests.get(file["url"]).status_code for file in earlier.files) == [200, 404]


@pytest.mark.slow
def test_purge_leaves_only_what_the_latest_version_needs(serve, root, tmp_path):
    policies = {"t": {"hideColumns": "pin"}, "u": {"rowFilter": "pin = 0"}}
    server = serve(
        {n: {"location": root, **p} for n, p in policies.items()}, rewriteLocation="copies"
    )
    urls = [file["url"] for name in policies for file in server.query(name).files]
    assert purge(tmp_path, "--json")["removedBytes"] == 0
    (copies_in(tmp_path)[0].parent / ".left-by-a-crash.tmp").write_text(SECRET)
    DeltaTable(root).delete("id = 1")
    assert {path.parent.name for path in holders(tmp_path)} > {"copies", "manifests"}

    done = purge(tmp_path, "--json")
    assert done["removed"] == {
        "copies": 2,
        "manifests": 3,
        "temporary files": 1,
        "index entries": 1,
    }
    assert (done["version"], done["keptCopies"], holders(tmp_path)) == (2, 2, [])
    assert sorted(requests.get(url).status_code for url in urls) == [200, 200, 404, 404]
    for name in policies:
        assert column(server.rows(name)) == [2]
        assert column(server.rows(name, version=1)) == [1, 2]  # Not vacuumed, so made again.
    said = purge(tmp_path)
    assert "s.d.t: removed 2 copies, 3 manifests" in said
    assert "until VACUUM" in said.partition("Out of this command's reach")[2]


def test_purge_of_a_table_that_is_gone_keeps_nothing(serve, root, tmp_path):
    serve({"t": {"location": root, "hideColumns": "pin"}}, rewriteLocation="copies").query()
    shutil.rmtree(root)
    done = purge(tmp_path, "--json")
    assert (done["version"], done["removed"]["copies"], holders(tmp_path)) == (None, 2, [])
    assert "nothing was kept" in done["warnings"][0]


def test_purge_touches_no_other_table_and_needs_no_copies(serve, root, tmp_path):
    shutil.copytree(root, tmp_path / "other")
    server = serve({"t": root, "other": tmp_path / "other"})
    for name in ("t", "other"):
        server.query(name)
        DeltaTable(tmp_path / name).delete("id = 1")
    assert purge(tmp_path, "--json")["removed"]["index entries"] == 1
    assert len({path.parents[1] for path in holders(tmp_path)}) == 1
    for name, cause in (("s.d.nope", "there is no table"), ("t", "not a table's full name")):
        assert cause in run("purge", name, "-c", "config-0.yaml", folder=tmp_path).log


def test_a_second_purge_finds_nothing_and_links_are_followed(serve, root, tmp_path):
    (link := tmp_path / "link").symlink_to(root)
    tables = {n: {"location": at, "hideColumns": "pin"} for n, at in (("t", root), ("u", link))}
    server = serve(tables, rewriteLocation="copies")
    assert server.query("t").names != server.query("u").names
    DeltaTable(root).delete("id = 1")
    assert purge(tmp_path, "--json")["removed"]["copies"] == 2
    assert (purge(tmp_path, "--json")["removedBytes"], holders(tmp_path)) == (0, [])


def test_a_table_that_is_no_longer_shared_is_purged_by_its_location(serve, root, tmp_path):
    serve({"t": {"location": root, "hideColumns": "pin"}}, rewriteLocation="copies").query()
    (tmp_path / "config-0.yaml").write_text("{version: 1, rewriteLocation: copies}")
    shutil.rmtree(root)
    assert "give its location" in run("purge", "s.d.t", "-c", "config-0.yaml", folder=tmp_path).log
    assert (purge(tmp_path, "--json", name="./t")["removed"]["copies"], holders(tmp_path)) == (
        2,
        [],
    )
