import os
import threading
from collections import Counter
from uuid import UUID

import delta_sharing
import pytest

from tests.support.logs import Log
from tests.support.processes import eventually
from tests.support.servers import config_of


@pytest.fixture
def shares(tmp_path):
    log = Log(tmp_path / "t")
    tables = [{"name": name, "location": str(log)} for name in ("Orders", "café+1", "c")]
    tables[0]["id"] = "given-id"
    schemas = [{"name": "EU", "tables": tables}, {"name": "us", "tables": tables[2:]}]
    return [{"name": "Sales", "schemas": schemas}, {"name": "empty"}]


def test_the_official_client_lists_everything(serve, shares):
    client = delta_sharing.SharingClient(serve({}, shares=shares).profile)
    sales, empty = client.list_shares()
    assert (sales.name, empty.name) == ("Sales", "empty")
    assert [schema.name for schema in client.list_schemas(sales)] == ["EU", "us"]
    assert [(t.schema, t.name) for t in client.list_all_tables()] == [
        *(("EU", "Orders"), ("EU", "café+1"), ("EU", "c"), ("us", "c"))
    ]


@pytest.mark.parametrize(
    "path", ["", "/sales/schemas", "/sales/schemas/eu/tables", "/sales/all-tables"]
)
def test_pages_add_up_to_the_list(serve, shares, path):
    server = serve({}, shares=shares)
    (whole,) = server.get(f"/shares{path}").lines
    assert "nextPageToken" not in whole
    items, page = [], server.get(f"/shares{path}", maxResults=0).lines[0]
    while "nextPageToken" in page:
        (page,) = server.get(f"/shares{path}", maxResults=1, pageToken=page["nextPageToken"]).lines
        assert len(page["items"]) == 1
        items += page["items"]
    assert items == whole["items"]


def test_names_match_in_any_case(serve, shares):
    server = serve({}, shares=shares)
    assert server.get("/shares/SALES").lines[0]["share"]["name"] == "Sales"
    assert server.version("sALES.eu.ORDERS").version == 0
    assert server.rows("sales.eu.CAFÉ+1") == []
    assert server.request("HEAD", "/shares/sales/schemas/eu/tables/orders").version == 0


def test_ids_are_given_or_the_same_on_every_replica(serve, shares):
    first, second = (serve({}, shares=shares).get("/shares/sales/all-tables") for _ in range(2))
    assert first.lines == second.lines
    given, *made = (table["id"] for table in first.lines[0]["items"])
    assert given == "given-id"
    assert len({UUID(id) for id in made}) == 3


def test_what_is_absent_is_a_404_that_names_it(serve, shares):
    server = serve({}, shares=shares)
    assert "share nope" in server.get("/shares/nope/schemas").refusal(404)
    assert "schema sales.nope" in server.get("/shares/sales/schemas/nope/tables").refusal(404)
    assert "table sales.eu.nope" in server.query("sales.eu.nope").refusal(404)
    assert "no such route" in server.get("/nope").refusal(404)


@pytest.mark.slow
def test_discovery_finds_new_tables_but_not_those_configured_elsewhere(serve, tmp_path):
    lake = tmp_path / "lake"
    for name in ("a", "nested/b c", "private", ".hidden"):
        Log(lake / name)
    (tmp_path / "link").symlink_to(lake)
    private = {"name": "closed", "tables": [{"name": "p", "location": "link/private"}]}
    schemas = [{"name": "open", "discover": ["s3://keyless/", str(lake)]}, private]
    server = serve({}, shares=[{"name": "s", "schemas": schemas}])

    tables = server.get("/shares/s/schemas/open/tables").lines[0]["items"]
    assert [table["name"] for table in tables] == ["a", "nested_b_c"]
    Log(lake / "new")
    eventually(lambda: server.version("s.open.new").status == 200)


async def test_discovery_resolves_each_path_once_and_off_the_event_loop(
    in_process, tmp_path, monkeypatch
):
    realpath, calls = os.path.realpath, Counter()

    def counted(path, **options):
        calls[threading.current_thread() is threading.main_thread()] += 1
        return realpath(path, **options)

    for number in range(100):
        (tmp_path / f"lake/t{number}/_delta_log").mkdir(parents=True)
    (share,) = config_of({f"t{n}": tmp_path / f"lake/t{n}" for n in range(50, 150)})["shares"]
    share["schemas"].append({"name": "found", "discover": str(tmp_path / "lake")})
    client = await in_process({}, shares=[share])
    monkeypatch.setattr(os.path, "realpath", counted)
    listed = await (await client.get("/shares/s/schemas/found/tables")).json()
    assert {table["name"] for table in listed["items"]} == {f"t{n}" for n in range(50)}
    assert (calls[True], calls[False] < 300) == (0, True)
