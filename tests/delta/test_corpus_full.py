"""Public tables from three Delta Lake projects, with the answers that other readers give."""

import hashlib
import re
from collections import Counter

import delta_sharing
import pytest
import yaml
from deltalake import DeltaTable

from sharing_server.follow import changes
from sharing_server.follow.mirror import Mirror
from sharing_server.follow.mirror_table import MirrorTable
from sharing_server.follow.remote import Remote
from tests.support.corpus import READABLE, TABLES, WITH_DATA, shared, unpack
from tests.support.rows import deltalake_rows
from tests.support.servers import DELTA, EITHER, Server, config_of

NEEDING_COPIES = [
    name
    for name, entry in READABLE.items()
    if re.search("deletion-vector|dv|column-mapping|widening", " ".join(entry["features"]))
]
CAUSES = {
    "catalog-owned-preview": "catalog-managed",
    "deltalog-state-reconstruction-from-checkpoint-missing-metadata": "no metadata",
    "deltalog-state-reconstruction-without-protocol": "no protocol",
    "simple_table_features": "blahabl",
    "versions-not-contiguous": "version 1 is missing",
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module", params=["local", "minio", "azurite"])
def server(request, tables, tmp_path_factory):
    root, env, storage = tables, None, []
    if request.param == "minio":
        minio = request.getfixturevalue("minio")
        root, env = minio.upload(tables, "corpus"), minio.env
    elif request.param == "azurite":
        azurite = request.getfixturevalue("azurite")
        root, storage = azurite.upload(tables, "corpus"), [azurite.entry()]
    folder = tmp_path_factory.mktemp("server")
    config = config_of(
        {shared(name): f"{root}/{name}" for name in TABLES},
        storage=storage,
        rewriteLocation=f"{root}-copies",
    )
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    server = Server(["serve", "-c", "config.yaml"], folder, env)
    yield server
    server.stop()


def digest(files):
    lines = (
        f"{f['name']}\t{f['size']}\t{f.get('deletionVector', {}).get('cardinality', 0)}\n".encode()
        for f in files
    )
    return hashlib.sha256(b"".join(sorted(lines))).hexdigest()


@pytest.mark.parametrize("name", READABLE)
def test_files_at_each_version(server, name):
    entry, table = TABLES[name], shared(name)
    assert server.version(table).version == entry["latest_version"]
    for version, expected in entry["versions"].items():
        totals = server.metadata(table, DELTA, version=version).metadata
        for capabilities in (DELTA, EITHER):
            files = server.query(table, capabilities, version=int(version)).files
            assert digest(files) == expected["files_sha256"]
        assert totals["numFiles"] == expected["file_count"]
        assert totals["size"] == sum(file["size"] for file in files)


@pytest.mark.parametrize("name", [n for n, e in READABLE.items() if e["python_client_reads"]])
def test_rows_at_each_version(server, name):
    entry, url = TABLES[name], server.url(shared(name))
    for version, expected in entry["versions"].items():
        if expected["data_files_present"]:
            at = None if int(version) == entry["latest_version"] else int(version)
            for use_delta_format in (None, True):
                rows = delta_sharing.load_as_pandas(
                    url, version=at, use_delta_format=use_delta_format
                )
                assert len(rows) == expected["row_count"]


@pytest.mark.parametrize(
    "name",
    [n for n, e in READABLE.items() if e["python_client_reads"] and e["deltalake_1_7"]["scans"]],
)
def test_values_match_deltalake(server, tables, name):
    assert server.rows(shared(name), use_delta_format=True) == deltalake_rows(tables / name)


@pytest.mark.parametrize(
    ("name", "feed"), [(n, feed) for n, e in READABLE.items() for feed in e.get("cdf", ())]
)
def test_change_counts(server, name, feed):
    table, start, end = shared(name), feed["start"], feed["end"]
    if "refuse" in feed:
        answer = server.changes(table, DELTA, startingVersion=start, endingVersion=end)
        assert "not enabled at version 2" in answer.refusal()
        return
    for use_delta_format in (False, True):
        frame = delta_sharing.load_table_changes_as_pandas(
            server.url(table), start, end, use_delta_format=use_delta_format
        )
        assert Counter(frame["_change_type"]) == feed["counts"]
    batches = changes(server.url(table), starting_version=start, available_now=True)
    followed = (row for batch in batches for row in batch.rows.read_all().to_pylist())
    counts = Counter(row["_change_type"] for row in followed if row["_commit_version"] <= end)
    assert counts == feed["counts"]
    span = {"starting_version": start, "ending_version": end}
    assert server.change_rows(table, **span) == server.change_rows(
        table, **span, use_delta_format=True
    )


@pytest.mark.parametrize("name", WITH_DATA)
def test_a_mirror_of_each(server, tables, tmp_path, name):
    remote = Remote(server.url(shared(name)), 1, 1)
    Mirror(remote, MirrorTable(tmp_path, remote.name)).catch_up()
    assert DeltaTable(tmp_path).count() == WITH_DATA[name]
    if TABLES[name]["deltalake_1_7"]["scans"] and "variant" not in name:
        assert deltalake_rows(tmp_path) == deltalake_rows(tables / name)


@pytest.mark.parametrize("name", NEEDING_COPIES)
def test_copies_hold_the_values_that_the_delta_kernel_reads(server, name):
    table = shared(name)
    for version, expected in TABLES[name]["versions"].items():
        if not expected["data_files_present"]:
            continue
        schema = server.metadata(table, DELTA, version=version).metadata["schemaString"]
        if '"timestamp_ntz"' in schema or '"variant"' in schema:
            assert re.search(
                "timestampNtz|variantType", server.query(table, version=int(version)).refusal()
            )
            continue
        rows = server.rows(table, version=int(version), use_delta_format=False)
        assert len(rows) == expected["row_count"]
        assert rows == server.rows(table, version=int(version), use_delta_format=True)


@pytest.mark.parametrize("name", sorted(TABLES.keys() - READABLE.keys()))
def test_refusals_name_their_cause(server, name):
    for answer in (server.version(name), server.metadata(name, DELTA), server.query(name, DELTA)):
        assert CAUSES[name] in answer.refusal()
