"""Local files, which the server hands out itself."""

from hashlib import sha256

import pytest
import requests

from tests.support.logs import ODD_NAMES, Log
from tests.support.processes import eventually
from tests.support.rows import column
from tests.support.unity import CatalogStandIn


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t")
    log.append(*range(100_000))
    return log


@pytest.mark.parametrize("use_delta_format", [False, True])
def test_odd_paths(serve, tmp_path, use_delta_format):
    log = Log(tmp_path / "a b%20+é:" / "t")
    log.commit(*(log.data(name, id=[id]) for id, name in enumerate(ODD_NAMES)))
    rows = serve({"t": log}).rows(use_delta_format=use_delta_format)
    assert column(rows) == list(range(len(ODD_NAMES)))


def test_head_and_ranges(serve, log):
    content = (log.root / "1.parquet").read_bytes()
    url, size = serve({"t": log}).query().files[0]["url"], len(content)
    assert requests.get(url).content == content
    assert requests.head(url).headers["Content-Length"] == str(size)
    for wanted, start, end in (
        ("0-", 0, size),
        ("5-9", 5, 10),
        ("-4", size - 4, size),
        (f"7-{size + 9}", 7, size),
    ):
        reply = requests.get(url, headers={"Range": f"bytes={wanted}"})
        assert (reply.status_code, reply.content) == (206, content[start:end])
        assert reply.headers["Content-Range"] == f"bytes {start}-{end - 1}/{size}"
    assert requests.get(url, headers={"Range": f"bytes={size}-"}).status_code == 416


def test_a_url_is_good_for_one_file_of_one_table(serve, log):
    server = serve({"t": log, "u": log})
    url = server.query().files[0]["url"]
    for old, new in (
        ("1.parquet", "_delta_log/00000000000000000000.json"),
        ("/d/t/", "/d/u/"),
        ("/t/0/", "/t/1/"),
        ("expires=", "expires=9"),
        ("signature=", "signature=é"),
        ("proof=", "proof=0"),
        ("proof=", "proved="),
        ("recipient=", "recipient=x"),
    ):
        assert requests.get(url.replace(old, new)).status_code == 403
    assert url.rpartition("=")[2] not in server.log


def test_a_url_expires(serve, log):
    url = (
        serve({"t": log}, preSignedUrlTimeoutSeconds=1, limits={"unauthenticatedPerSecond": 1000})
        .query()
        .files[0]["url"]
    )
    eventually(lambda: not requests.head(url).ok)
    assert "expired" in requests.get(url).json()["message"]


def test_urls_name_the_public_url(serve, log):
    url = serve({"t": log}, publicUrl="https://share.example.com/x/").query().files[0]["url"]
    assert url.startswith("https://share.example.com/x/delta-sharing/files/")


def test_a_url_ends_with_the_token_of_the_config(provider):
    server = provider.serve(authorization={"bearerToken": "test-token"})
    url = server.query("other.d.t").files[0]["url"]
    provider.save(authorization={"bearerToken": "new"})
    eventually(lambda: server.version("other.d.t").status == 401)
    assert requests.get(url).status_code == 403
    assert requests.get(server.with_token("new").query("other.d.t").files[0]["url"]).ok


@pytest.mark.slow
def test_a_url_ends_with_the_secret_that_got_it_and_no_other(provider):
    old = provider.add("acme", 1)
    new = provider.issue("rotate", "acme")
    server = provider.serve()
    urls = [server.with_token(token).query().files[0]["url"] for token in (old, new)]
    file = provider.folder / "recipients/acme.yaml"
    file.write_text(file.read_text().replace(sha256(old.encode()).hexdigest(), "f" * 64))
    eventually(lambda: server.with_token(old).version().status == 401)
    assert [requests.get(url).status_code for url in urls] == [403, 200]


def test_only_a_valid_url_makes_the_server_search_for_its_table(provider, tmp_path):
    with CatalogStandIn(tmp_path) as catalog:
        (table := Log(catalog.root / "t")).append(1)
        catalog.register("found", "t", table.root.as_uri())
        schema = {"name": "found", "discover": "catalog://uc/main.found"}
        provider.config["shares"][0]["schemas"].append(schema)
        first = provider.serve(
            catalogs=catalog.settings(), authorization={"bearerToken": "test-token"}
        )
        url, replica = first.query("s.found.t").files[0]["url"], provider.serve()
        catalog.fault, asked = (500, {}), catalog.requests
        for name in ("found", "absent"):
            for more in ("", "&expires=9999999999", "&expires=09999999999&proof=0"):
                made_up = f"{replica.endpoint}/files/s/{name}/t/0/a?recipient=default{more}"
                assert requests.get(made_up).status_code == 403
        assert catalog.requests == asked
        catalog.fault = None
        assert requests.get(url.replace(first.endpoint, replica.endpoint)).ok
