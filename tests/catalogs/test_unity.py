"""Tables that a catalog names. `make test-catalog` runs these against the real server."""

import shutil

import pytest

from tests.support.logs import EPOCH_MS, Log, masked, minute, protocol, remove
from tests.support.processes import eventually
from tests.support.rows import column
from tests.support.servers import DELTA
from tests.support.unity import CatalogStandIn, ManagedLog, start_catalog


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    catalog = start_catalog(tmp_path_factory.mktemp("catalog"))
    yield catalog
    catalog.stop()


@pytest.fixture
def log(catalog):
    log = ManagedLog(catalog, catalog.new_schema())
    log.append(1, 2)
    return log


def test_a_ratified_commit_shows_before_it_is_published(serve, catalog, log):
    server = serve({"t": log}, catalogs=catalog.settings())
    assert column(server.rows()) == [1, 2]
    added = log.append(3, 4)
    log.commit(remove(added), masked(added, log.vector([0])))
    assert not log.path(1).exists()

    def seen(server):
        changes = server.change_rows(starting_version=2, use_delta_format=True)
        window = server.query("t", DELTA, startingVersion=1).files
        return (
            column(server.rows()),
            column(server.rows(timestamp=minute(2))),
            [(row["_commit_version"], row["_change_type"], row["id"]) for row in changes],
            [(file["id"], file["version"], file["timestamp"] - EPOCH_MS) for file in window],
        )

    before = seen(server)
    assert before[:3] == (
        [1, 2, 4],
        [1, 2, 3, 4],
        [(3, "delete", 3), (2, "insert", 3), (2, "insert", 4)],
    )
    assert [file[1:] for file in before[3]] == [(v, v * 60_000) for v in (1, 2, 3, 3)]
    log.publish()
    assert seen(server) == seen(serve({"t": log}, catalogs=catalog.settings())) == before


def test_an_unratified_commit_never_shows(serve, catalog, log):
    warm = serve({"t": log}, catalogs=catalog.settings())
    assert warm.version().version == 1
    rejected = log.stage(log.data("rejected", id=[666]))
    log.append(3)
    # Even published, as a rival of version 2 and beyond the latest version.
    for version in (2, 3):
        shutil.copy(rejected, log.path(version))
    log.stage(log.data("pending", id=[667]))
    for server in (warm, serve({"t": log}, catalogs=catalog.settings())):
        assert server.version().version == 2
        assert column(server.rows()) == [1, 2, 3]
        assert "does not exist yet" in server.query("t", DELTA, version=3).refusal()


def test_clients_learn_nothing_of_the_catalog(serve, catalog, log):
    text = serve({"t": log}, catalogs=catalog.settings()).metadata("t", DELTA).text
    assert "deletionVectors" in text
    assert "catalog" not in text.lower()


def test_by_path_it_is_refused_with_the_remedy(serve, catalog, log):
    external = catalog.register(catalog.new_schema(), "e", (catalog.root / "copy").as_uri())
    shutil.copytree(log.root, catalog.root / "copy")
    server = serve({"t": log.root, "e": external}, catalogs=catalog.settings())
    for table in "te":
        assert "catalog://NAME/catalog.schema.table" in server.query(table, DELTA).refusal()


def test_a_recreated_table_is_another_table(serve, catalog):
    schema = catalog.new_schema()
    (old := ManagedLog(catalog, schema)).append(1)
    server = serve({"t": old}, catalogs=catalog.settings())
    id = server.metadata().metadata["id"]
    old.drop()
    assert "catalog does not have it" in server.version().refusal()
    ManagedLog(catalog, schema).append(2)
    assert column(server.rows()) == [2]
    assert server.metadata().metadata["id"] != id


def test_a_lost_commit_is_an_error_and_not_an_older_answer(serve, catalog, log):
    log.publish()
    log.path(1).unlink()
    assert (
        "ratified version 1" in serve({"t": log}, catalogs=catalog.settings()).version().refusal()
    )


def test_a_location_needs_credentials_or_permission(serve, catalog, tmp_path):
    Log(tmp_path / "lake2").append(1)
    tables = {"t": catalog.register(catalog.new_schema(), "t", (tmp_path / "lake2").as_uri())}
    beside = serve(tables, catalogs=catalog.settings(allowedLocations=[str(tmp_path / "lake")]))
    assert "allowedLocations" in beside.query().refusal()
    allowed = serve(tables, catalogs=catalog.settings(allowedLocations=[str(tmp_path)]))
    assert column(allowed.rows()) == [1]


@pytest.mark.slow
def test_discovery_finds_a_schemas_tables_but_none_configured_elsewhere(provider, catalog):
    schema, lake = catalog.new_schema(), provider.folder / "lake"
    for name in ("one", "named"):
        ManagedLog(catalog, schema, name).append(1)
    for name in ("free", "taken"):
        Log(lake / name)
    catalog.register(schema, "by_path", provider.log.root.as_uri())
    catalog.register(schema, "plain", (provider.folder / "plain").as_uri(), "PARQUET")
    configured = [f"catalog://uc/main.{schema}.named"]
    configured.append(catalog.register(schema, "taken", (lake / "taken").as_uri()))
    provider.config["shares"][0]["schemas"] += [
        {"name": "found", "discover": [f"catalog://uc/main.{schema}", str(lake)]},
        {
            "name": "own",
            "tables": [{"name": place[-5:], "location": place} for place in configured],
        },
    ]
    server = provider.serve(
        catalogs=catalog.settings(), authorization={"bearerToken": "test-token"}
    )

    def names():
        return [
            table["name"]
            for table in server.get("/shares/s/schemas/found/tables").lines[0]["items"]
        ]

    assert names() == ["one", "free"]
    assert column(server.rows("s.found.one")) == [1]
    ManagedLog(catalog, schema, "two")
    eventually(lambda: names() == ["one", "two", "free"])


def test_a_catalog_that_is_down_is_a_503_and_never_a_stale_answer(serve, tmp_path):
    with CatalogStandIn(tmp_path) as catalog:
        (log := ManagedLog(catalog, "s")).append(1)
        catalog.token = "secret"
        assert "token" in serve({"t": log}, catalogs=catalog.settings()).version().refusal()
        server = serve(
            {"t": log}, catalogs=catalog.settings(token="secret"), maxStalenessSeconds=60
        )
        assert column(server.rows()) == [1]
        for catalog.fault in ((500, {}), (429, {}), (200, b"<html>")):
            assert "catalog is not answering" in server.version().refusal(503)
        catalog.fault = (200, {"other": "API"})
        assert "check the catalog's url" in server.version().refusal()
        catalog.fault = None
        assert server.version().version == 1
    for answer in (
        server.version(),
        server.metadata(),
        server.query(),
        server.changes(startingVersion=0),
    ):
        assert "catalog is not answering" in answer.refusal(503)


@pytest.mark.parametrize("is_cleaned_up", [False, True])
@pytest.mark.slow
def test_a_managed_table_whose_writers_do_not_tell_the_catalog(serve, tmp_path, is_cleaned_up):
    with CatalogStandIn(tmp_path) as catalog:
        log = Log(catalog.root / "t")
        table = catalog.register("s", "t", log.root.as_uri(), type="MANAGED")
        warm = serve({"t": table}, catalogs=catalog.settings())
        assert warm.version().version == 0
        log.append(1), log.append(2)
        if is_cleaned_up:
            log.checkpoint(), log.clean_up(before=2)
            log.path(2).with_name(f".{log.path(2).name}.crc").write_text("as Hadoop leaves it")
        for server in (warm, serve({"t": table}, catalogs=catalog.settings())):
            assert (server.version().version, column(server.rows())) == (2, [1, 2])
        log.commit(protocol("catalogManaged"))
        assert warm.version().refusal()


def test_oauth_tokens_are_kept_renewed_and_replaced(serve, tmp_path):
    with CatalogStandIn(tmp_path) as catalog:
        (log := ManagedLog(catalog, "s")).append(1)
        catalog.client, catalog.token = "id:s3cret", "none yet"
        oauth = {"tokenEndpoint": f"{catalog.url}/oidc/v1/token", "clientId": "id"}
        wrong = serve({"t": log}, catalogs=catalog.settings(oauth=oauth | {"clientSecret": "x"}))
        assert "oauth settings" in wrong.version().refusal()

        server = serve(
            {"t": log}, catalogs=catalog.settings(oauth=oauth | {"clientSecret": "s3cret"})
        )
        assert (column(server.rows()), catalog.tokens_issued) == ([1], 1)
        catalog.token, catalog.token_seconds = "revoked", 0.2
        assert (server.version().version, catalog.tokens_issued) == (1, 2)
        eventually(lambda: server.version().version and catalog.tokens_issued > 2)
        assert "s3cret" not in server.log


def test_a_table_at_a_dbfs_path(serve, tmp_path):
    with CatalogStandIn(tmp_path) as catalog:
        catalog.lease = {"config": {"s3.access-key-id": "id"}}
        table = catalog.register("s", "t", "dbfs:/user/hive/t")
        answer = serve({"t": table}, catalogs=catalog.settings()).version()
        assert "only Databricks can resolve" in answer.refusal()
