"""Files as other writers store them give the right values in a stream, a mirror and a copy."""

import io
import json

import pyarrow.parquet as pq
import pytest
import requests
import yaml

from sharing_server.follow import changes
from sharing_server.follow.mirror import Mirror
from sharing_server.follow.mirror_table import MirrorTable
from sharing_server.follow.remote import Remote
from sharing_server.rows.json_lines import write_rows
from tests.support.logs import Log, field, metadata, protocol, remove
from tests.support.rows import deltalake_rows, printed
from tests.support.servers import DELTA, Server, config_of
from tests.support.stored import STORED, Stored

NUMBERS = {name: number for number, name in enumerate(STORED)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves each table as it is, as copies, and as the mirror that a test will make of it."""
    folder, tables = tmp_path_factory.mktemp("stored"), {}
    for name, n in NUMBERS.items():
        tables[f"t{n}"] = log = STORED[name].write(folder / f"t{n}")
        tables[f"copied{n}"] = {"location": log, "hideColumns": "pin"}
        tables[f"mirror{n}"] = folder / f"mirror{n}"
    (folder / "config.yaml").write_text(yaml.safe_dump(config_of(tables, rewriteLocation="copies")))
    server = Server(["serve", "-c", "config.yaml"], folder)
    yield server
    server.stop()


def values(url, **options):
    """The JSON of the column x, to the letter."""
    lines = io.BytesIO()
    for batch in changes(url, available_now=True, **options):
        write_rows(batch.rows.read_all().sort_by("id").select(["x"]), lines)
    return "[{}]".format(",".join(line[5:-1] for line in lines.getvalue().decode().splitlines()))


@pytest.mark.parametrize("name", STORED)
@pytest.mark.slow
def test_every_way_gives_the_same_values(server, name):
    n, expected = NUMBERS[name], STORED[name].printed
    assert values(server.url(f"t{n}")) == expected
    assert values(server.url(f"t{n}"), starting_version=0) == expected
    assert values(server.url(f"copied{n}")) == expected
    remote = Remote(server.url(f"t{n}"), 1, 1)
    Mirror(remote, MirrorTable(server.folder / f"mirror{n}", remote.name)).catch_up()
    assert values(server.url(f"mirror{n}")) == expected


def test_a_copy_is_in_the_calendar_that_every_reader_has(server):
    (file,) = server.query(f"copied{NUMBERS['legacy INT96']}", DELTA).files
    copy = pq.ParquetFile(io.BytesIO(requests.get(file["url"]).content))
    assert str(copy.read()["x"][0]) == "1200-06-01 12:00:00+00:00"
    assert not [key for key in copy.metadata.metadata if b"legacy" in key]


@pytest.mark.parametrize(
    "stored",
    [STORED["the year 10000"], STORED["far dates"], Stored("string", [b"\xff"], '["\ufffd"]')],
    ids=["time", "dates", "bytes"],
)
@pytest.mark.slow
def test_what_python_cannot_hold_is_printed_and_deleted(
    serve, drain, sync, mirror, tmp_path, stored
):
    log = stored.write(tmp_path / "t")
    server = serve({"t": log})
    assert [row["x"] for row in printed(drain(server))] == json.loads(stored.printed)
    sync(server)
    log.commit(remove(json.loads(log.path(1).read_text())))
    assert "snapshot" not in sync(server)
    assert deltalake_rows(mirror) == []


def test_a_tables_own_change_columns_are_kept(serve, drain, sync, mirror, tmp_path):
    own = {"_change_type": "mine", "_change_type_": "also", "_Commit_Version": "7"}
    about = metadata(*(field(name, "string") for name in own), configuration={})
    log = Log(tmp_path / "t", protocol(), about)
    log.commit(log.data("a", **{name: [value] for name, value in own.items()}))
    server = serve({"t": log})
    (row,) = printed(drain(server))
    del row["_commit_timestamp"]
    renamed = {"_change_type__": "mine", "_change_type_": "also", "_Commit_Version_": "7"}
    assert row == renamed | {"_change_type": "insert", "_commit_version": 1}
    sync(server)
    assert deltalake_rows(mirror) == [own]


def test_a_file_that_does_not_fit_is_named_as_the_cause(serve, drain, log):
    log.commit(log.data("odd", id=["one"]))
    command = drain(serve({"t": log}))
    assert (command.status, "the long column id is stored as string" in command.log) == (1, True)
