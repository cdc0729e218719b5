"""What `check` says of each client is what the real client does."""

import json
import re
from functools import partial

import delta_sharing
import pytest
import yaml

from tests.support import broken_tables
from tests.support.corpus import WITH_DATA, shared, unpack
from tests.support.engines import ENGINES, read, through_the_gateway
from tests.support.logs import Log, field, metadata, protocol
from tests.support.odd_types import ODD_TYPES, with_odd_type
from tests.support.pitfalls import PITFALLS
from tests.support.processes import run
from tests.support.servers import DELTA, config_of
from tests.support.shares import downloaded_rows
from tests.support.stored import STORED, struct

OTHER_WRITERS = {
    "stored_" + re.sub(r"\W+", "_", name.lower()): each for name, each in STORED.items()
}
ON_REQUEST = {"geometry": "geospatial", "nanos": "timestampNanos"}
NAMES = [
    *map(shared, WITH_DATA),
    *PITFALLS,
    *OTHER_WRITERS,
    *ODD_TYPES,
    *(f"{name}_hidden" for name in ON_REQUEST),
    *broken_tables.UNREADABLE,
    "old_times_in_an_unknown_zone",
    "an_ambiguous_path",
]
DOORS = {"catalog": "Iceberg readers", "gateway": "Delta readers of the S3 gateway"}


def with_vectors_enabled(log):
    """The Python client then picks the delta format, and reads with another library."""
    (action,) = (
        a for a in map(json.loads, log.path(0).read_text().splitlines()) if "protocol" in a
    )
    log.commit(protocol("deletionVectors", *action["protocol"].get("readerFeatures", ())))
    return log


def an_ambiguous_path(root):
    log = Log(root, protocol(), metadata(field("a.b", "long"), field("a", struct(b="long"))))
    log.commit(log.data("file", **{"a.b": [1], "a": [{"b": 2}]}))
    return log


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = unpack(tmp_path_factory.mktemp("lake"))
    tables = {shared(name): folder / name for name in WITH_DATA}
    writers = PITFALLS | broken_tables.UNREADABLE
    for write in (broken_tables.old_times_in_an_unknown_zone, an_ambiguous_path):
        writers[write.__name__] = write
    writers |= {name: partial(with_odd_type, name=name) for name in ODD_TYPES}
    for name, stored in OTHER_WRITERS.items():
        writers[name] = stored.write
        tables[f"delta_{name}"] = with_vectors_enabled(stored.write(folder / f"delta_{name}"))
    for name, write in writers.items():
        write(tables.setdefault(name, folder / name))
    return tables | {
        f"{n}_hidden": {"location": tables[n], "hideColumns": ["x"]} for n in ON_REQUEST
    }


def checked(folder, tables, **settings):
    """Gives for each table the clients that are said to read it, as one text."""
    (folder / "checked.yaml").write_text(yaml.safe_dump(config_of(tables, **settings)))
    output = run("check", "--config", "checked.yaml", folder=folder).output
    findings = re.findall(r"(ok  |FAIL) s\.d\.(\S+): .*(?:\n +Readable by (.*?)\.)?", output)
    assert len(findings) == len(tables), output
    return {name: able for _, name, able in findings}


@pytest.fixture(scope="module")
def claims(tables, tmp_path_factory):
    return checked(tmp_path_factory.mktemp("check"), tables)


def is_claimed(client, able):
    engine, _, door = client.partition("_")
    if door not in DOORS:
        return client in able
    found = re.search(rf"{DOORS[door]}(?: \(except (.*?)\))?", able)
    return bool(found) and engine not in (found[1] or "").lower()


def clients_of(server, share, table="t"):
    def with_deltalake():
        through_the_gateway(server, share, table, None).to_pyarrow_table()
        read("deltalake_gateway", server, table, share=share)

    name = f"{share}.d.{table}"
    with_pandas = partial(delta_sharing.load_as_pandas, server.url(name))
    clients = {engine: partial(read, engine, server, table, share=share) for engine in ENGINES}
    return clients | {
        "deltalake_gateway": with_deltalake,
        # DuckDB reads variants, but cannot give them to Arrow.
        "duckdb_gateway": partial(clients["duckdb_gateway"], select="COLUMNS(*)::VARCHAR"),
        "Python": with_pandas,
        "parquet-format clients": partial(with_pandas, use_delta_format=False),
        "downloads": partial(downloaded_rows, server, name),
    }


def untruths(able, clients):
    found = {}
    for client, reading in clients.items():
        try:
            reading()
            failure = None
        except Exception as error:
            failure = repr(error)[:200]
        if is_claimed(client, able) != (failure is None):
            found[client] = failure or "reads it"
    return found


@pytest.mark.parametrize("name", NAMES)
def test_each_client_does_as_check_says(server, claims, name):
    clients = clients_of(server, name)
    if name == "text_for_a_number":  # pandas takes the text for the column's value.
        del clients["Python"], clients["parquet-format clients"]
    if name == "old_times_in_an_unknown_zone":  # Only Python is given copies in that format.
        del clients["parquet-format clients"]
    assert not untruths(claims[name], clients), claims[name]


@pytest.mark.parametrize("name", [f"delta_{name}" for name in OTHER_WRITERS])
def test_the_python_client_does_so_in_the_delta_format_too(server, claims, name):
    assert not untruths(claims[name], {"Python": clients_of(server, name)["Python"]})


def test_spark_is_named_for_what_it_reads(claims):
    """tests/spark shows what that is. It reads the rest only with the user's class, or in part."""
    for name, stored in OTHER_WRITERS.items():
        if stored.spark_reads or name == "stored_nanoseconds":
            assert ("Spark" in claims[name]) == stored.spark_reads, name
    assert ("Spark" in claims["geometry"], "Spark" in claims["nanos"]) == (True, False)


@pytest.mark.parametrize(("name", "feature"), ON_REQUEST.items())
def test_a_type_is_served_to_those_who_announce_its_feature(server, claims, name, feature):
    assert feature in server.query(name, DELTA).refusal()
    assert server.query(name, f"{DELTA},{feature}").names == ["file"]
    assert all(is_claimed(each, claims[f"{name}_hidden"]) for each in clients_of(server, name))


@pytest.mark.parametrize("name", ["é", "日本", "a+x=(1)"])
def test_an_odd_name(serve, tmp_path, name):
    (log := Log(tmp_path / "t")).append(1)
    able = checked(tmp_path, {name: log})[name]
    assert not untruths(able, clients_of(serve({name: log}), "s", name)), able


def test_no_room_for_copies(serve, tmp_path):
    log = broken_tables.a_file_for_which_iceberg_needs_a_copy(tmp_path / "t")
    tables = {"t": log, "hidden": {"location": log, "hideColumns": ["at"]}}
    claims = checked(tmp_path, tables, copyBytes=100)
    assert "Iceberg" not in claims["t"] and "gateway" in claims["t"] and not claims["hidden"]
    for name, table in tables.items():
        server = serve({"t": table}, copyBytes=100)
        assert not untruths(claims[name], clients_of(server, "s")), name
