"""Local files, which the server hands out itself."""

import time

import pytest
import requests

from tests.support.logs import ODD_NAMES, Log
from tests.support.rows import column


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
        ("recipient=", "recipient=x"),
    ):
        assert requests.get(url.replace(old, new)).status_code == 403
    assert url.rpartition("=")[2] not in server.log


def test_a_url_expires(serve, log):
    url = serve({"t": log}, preSignedUrlTimeoutSeconds=1).query().files[0]["url"]
    time.sleep(1.1)
    assert "expired" in requests.get(url).json()["message"]


def test_urls_name_the_public_url(serve, log):
    url = serve({"t": log}, publicUrl="https://share.example.com/x/").query().files[0]["url"]
    assert url.startswith("https://share.example.com/x/delta-sharing/files/")
