"""Finding a table in the portal, and reading it there or with its code."""

import json
import re
from decimal import Decimal
from html import unescape
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from sharing_server.console.portal import search
from tests.support.administered import table_path
from tests.support.logs import Log, field, metadata, protocol
from tests.support.pages import Page, Visitor, portal_of
from tests.support.processes import eventually
from tests.support.stored import array, struct

pytestmark = pytest.mark.slow


def found(portal, text, **more):
    links = portal.open("", search=text, **more).links
    return [url.partition("name=")[2] for url in links if "table?" in url]


def rows_by_pandas(portal, table):
    html = portal.open("code", name=table).reply.text
    exec(unescape(re.search("<code>(# pip.*?)</code>", html, re.DOTALL)[1]), names := {})
    return names["rows"]


@pytest.fixture
def sharing(administered):
    """Gives a server, acme, and the function that adds a table of the lake to acme's share open."""
    server, acme = administered.serve_sales()
    server.admin.put("/shares/open", displayName="Weather service")
    server.admin.patch("/recipients/acme", shares=["sales", "open"])

    def share(name, folder=None, **keys):
        location = str(administered.folder / "lake" / (folder or name))
        server.admin.put(table_path(f"open.d.{name}"), location=location, **keys)

    return server, acme, share


def test_a_search_looks_at_all_that_the_recipient_may_see_and_no_more(administered, sharing):
    server, acme, share = sharing
    columns = (
        field("humidity", "long", comment="Percent at noon"),
        field("place", array(struct(latitude="double", owner="string"))),
        field("salary", "long", comment="Gross pay"),
    )
    described = metadata(*columns)
    described["metaData"]["description"] = "Hourly readings"
    Log(administered.folder / "lake/t", protocol(), described)
    share("t", hideColumns=["salary"])
    share("renamed", "t", comment="Only ids", columns=["humidity"])
    share("gone")
    server.admin.put("/shares/private")
    server.admin.put(table_path("private.d.t"), location=str(administered.folder / "lake/t"))

    portal, both = portal_of(acme), ["open.d.renamed", "open.d.t"]
    assert found(portal, "HUMID") == found(portal, "at noon") == both
    assert found(portal, "latitude") == found(portal, "hourly") == ["open.d.t"]
    assert found(portal, "weather") == ["open.d.gone", *both]
    assert found(portal, "salary") == found(portal, "gross") == found(portal, "nullable") == []
    assert found(portal, "humid", share="sales") == []
    page = portal.open("", search="noon")
    assert "Column humidity: Percent at noon" in page.text and "1 table did not open" in page.text
    assert "Hourly readings" in portal.open("columns", name="open.d.t").text


def without_time():
    search._SECONDS_IN_ALL = 0


@pytest.mark.parametrize("prepare", [None, without_time])
def test_the_pages_of_a_search_miss_no_table(administered, start, prepare):
    Log(administered.folder / "lake/t", protocol(), metadata(field("needle", "long")))
    tables = [
        {"name": f"t{n:02}", "location": str(administered.folder / "lake/t")} for n in range(30)
    ]
    administered.save(
        shares=[{"name": "s", "schemas": [{"name": "d", "tables": tables}]}],
        authorization={"bearerToken": (token := "t" * 32)},
    )
    server = start("serve", "-c", "config.yaml", "--port", 0, prepare=prepare)
    page, names = portal_of(server.with_token(token)).open("", search="needle"), []
    assert ("Not all of your tables have been searched" in page.text) == bool(prepare)
    while page:
        names += [url.rpartition(".")[2] for url in page.links if "table?" in url]
        following = [given["href"] for _, given in page.tags if given.get("rel") == "next"]
        page = following and page.visitor.open(following[0])
    assert names == [each["name"] for each in tables]


def test_a_preview_shows_values_as_downloads_do(administered, sharing):
    _, acme, share = sharing
    values = {
        "doubles": [[1.5, 1e-7]],
        "zero": pa.array([Decimal(0)], pa.decimal128(18, 8)),
        "huge": pa.array([Decimal(10**37)], pa.decimal128(38, 0)),
        "single": pa.array([0.1], pa.float32()),
        "nested": pa.array(
            [{"f": 0.1, "s": "1"}], pa.struct({"f": pa.float32(), "s": pa.string()})
        ),
    }
    write_deltalake(administered.folder / "lake/values", pa.table(values))
    write_deltalake(administered.folder / "lake/large", pa.table({"text": ["x" * (5 << 20)]}))
    share("values"), share("large")
    portal = portal_of(acme)
    html = portal.open("rows", name="open.d.values").reply.text
    cells = [unescape(each) for each in re.findall("<td>(.*?)</td>", html)]
    assert cells == ["[1.5,1e-7]", "0.00000000", str(10**37), "0.1", '{"f":0.1,"s":"1"}']
    large = portal.open("rows", name="open.d.large")
    assert "x" * 300 + "…" in large.text and len(large.reply.text) < 20_000

    refused = portal.open("download", name="open.d.large", format="xlsx")
    assert "Choose CSV or Parquet, or fewer rows or columns" in refused.text
    assert refused.status == 400 and refused.fields["format"] == "xlsx"
    refused = portal.open("download", name="open.d.large", where="text ==")
    assert refused.marked == ["where"] and "“Only rows where”: " in refused.text


def test_signing_in_says_plainly_what_is_wrong_and_keeps_the_link(administered, monkeypatch):
    server, acme = administered.serve_sales()
    root = f"{server.endpoint}/portal"

    def upload(page, name, content):
        files = {"upload": (name, content)}
        return Page(page.visitor, page.visitor.session.post(page.url, page.fields, files=files))

    first = Visitor(f"{root}/").open(f"{root}?share=sales&search=a%26b")
    second = first.visitor.open("download", name="sales.eu.orders", format="csv")
    assert "Choose your profile file, or paste its token" in first.submit().text
    for content in (b"x" * 100_000, b"\n" * 30_000):
        refused = upload(first, "photo.jpg", content)
        assert "That is no profile file" in refused.text and "token" in refused.fields
    profile = Path(acme.profile).read_bytes()
    assert upload(first, "demo.share", profile).url == f"{root}/?share=sales&search=a%26b"
    assert upload(second, "demo (1).share", profile).url == f"{root}/table?name=sales.eu.orders"

    (administered.folder / "demo (1).share").write_bytes(profile)
    monkeypatch.chdir(administered.folder)
    assert sorted(rows_by_pandas(first.visitor, "sales.eu.orders")["id"]) == [11, 12]


def test_the_demos_code_runs_beside_its_profile(start, tmp_path, monkeypatch):
    demo = start("demo", "--port", 0)
    root = eventually(lambda: re.search(r"takes that profile: (\S+)", demo.output))[1]
    monkeypatch.chdir(tmp_path / "profiles")
    portal = Visitor(root, json.loads(Path("demo.share").read_text())["bearerToken"])
    assert len(rows_by_pandas(portal, "demo.shop.customers")) > 0
