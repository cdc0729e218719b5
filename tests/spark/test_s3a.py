"""Spark reads through the S3 gateway by S3A, set up as the recipients' page has it."""

from contextlib import chdir

import pytest

from tests.support.logs import Log, field, masked, metadata, protocol, remove
from tests.support.manual import examples, gateway_preamble, shared_as_in_the_manual
from tests.support.servers import Server


def three_commits_of_twenty_files(root):
    def files(log, version):
        ids = range(20 * version, 20 * version + 20)
        return [log.data(f"{id}.parquet", {"p": str(id % 2)}, id=[id], s=["x"]) for id in ids]

    columns = field("id", "long"), field("s", "string"), field("p", "integer")
    head = protocol(), metadata(*columns, partition_by=["p"])
    log = Log(root, *head)
    log.version = -1  # Version 0 is written again, with files.
    log.commit(*head, *files(log, 0))
    for version in (1, 2):
        log.commit(*files(log, version))
    return log


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    return {name: three_commits_of_twenty_files(folder / name) for name in ("t", "a", "b")}


@pytest.fixture(scope="module")
def page(spark, logs, tmp_path_factory):
    """The names that the page's code leaves."""
    folder, log = tmp_path_factory.mktemp("s3a"), logs["t"]
    vectors = Log(folder / "vectors", protocol("deletionVectors"), metadata())
    vectors.commit(file := vectors.data("file", id=[1, 2, 3]))
    vectors.commit(remove(file), masked(file, vectors.vector([1])))
    tables = {
        "whole": log,
        "latest": {"location": log, "historyShared": False},
        "later": {"location": log, "startVersion": 1},
        "filtered": {"location": log, "rowFilter": "id >= 15", "hideColumns": ["s"]},
        "sliced": {"location": log, "partitionFilter": {"p": 1}},
        "vectors": vectors,
        "growing": logs["a"],
        "growing_without_history": {"location": logs["b"], "historyShared": False},
    }
    server = shared_as_in_the_manual(
        lambda *arguments: Server(arguments, folder), folder, tables, rewriteLocation="copies"
    )
    try:
        (recipe,) = examples("docs/reading.md", "python", "Spark by S3A")
        with chdir(folder):
            exec(gateway_preamble() + recipe, names := {"spark": spark})
        yield names
    finally:
        server.stop()


@pytest.fixture
def read(spark, page):
    root = page["s3"]["root"].replace("s3://", "s3a://")
    return lambda name, **options: spark.read.load(f"{root}/sales/eu/{name}", "delta", **options)


def ids(frame):
    return sorted(row.id for row in frame.collect())


def test_the_manuals_recipe(page):
    assert sorted(row.id for row in page["rows"]) == [1, 2, 3]


@pytest.mark.parametrize("name", ["whole", "latest", "later"])
def test_the_latest_version(read, name):
    assert ids(read(name)) == list(range(60))


def test_time_travel(read):
    assert ids(read("whole", versionAsOf=1)) == list(range(40))
    assert ids(read("whole", versionAsOf=0)) == list(range(20))
    assert ids(read("whole", timestampAsOf="2026-01-01 00:01:30")) == list(range(40))
    assert ids(read("later", versionAsOf=1)) == list(range(40))


@pytest.mark.parametrize(("name", "version"), [("latest", 1), ("later", 0)])
def test_a_version_that_is_not_shared_is_an_error(read, name, version):
    with pytest.raises(Exception, match="Cannot time travel"):
        read(name, versionAsOf=version).collect()


def test_policies(read):
    filtered = read("filtered", versionAsOf=1)
    assert (filtered.columns, ids(filtered)) == (["id", "p"], list(range(15, 40)))
    assert ids(read("sliced", versionAsOf=1)) == list(range(1, 40, 2))
    assert ids(read("sliced")) == list(range(1, 60, 2))


def test_deletion_vectors(read):
    assert (ids(read("vectors", versionAsOf=1)), ids(read("vectors"))) == ([1, 2, 3], [1, 3])


@pytest.mark.parametrize(("name", "log"), [("growing", "a"), ("growing_without_history", "b")])
def test_a_session_follows_new_commits(read, logs, name, log):
    log = logs[log]
    assert ids(read(name)) == list(range(60))
    for id in (60, 61):
        gone = remove(log.data(f"{id - 60}.parquet", {"p": str(id % 2)}, id=[id - 60], s=["x"]))
        log.commit(gone, log.data(f"{id}.parquet", {"p": "0"}, id=[id], s=["x"]))
    assert ids(read(name)) == list(range(2, 62))
