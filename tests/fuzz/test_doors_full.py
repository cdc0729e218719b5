"""The other doors, the admin port and the pages give no 5xx, within a cap on memory and time."""

import json
import re
import resource
import shutil
from contextlib import ExitStack
from urllib.parse import quote, urlencode

import pytest
from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.values import damaged, json_values, numbers, texts
from tests.fuzz.wire import escaped, query_string, raw_reply
from tests.support.administered import ADMIN, AdministeredProvider, table_path
from tests.support.gateway import access_of
from tests.support.logs import Log, add
from tests.support.pages import console_of, portal_of
from tests.support.servers import Server, config_of, route

ORDERS = "sales.eu.orders"
MOST_MEMORY_MIB = 700


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    provider = AdministeredProvider(folder, lambda *arguments: Server(arguments, folder))
    limits = {"unauthenticatedPerSecond": 10**6}
    server, acme = provider.serve_sales(rewriteLocation="copies", maskKey="k" * 32, limits=limits)
    with ExitStack() as stack:
        stack.callback(server.stop)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (4 << 30,) * 2)
        server.admin.put("/shares/scratch")
        server.admin.put(table_path("scratch.d.t"), location=str(provider.log))
        server.admin.put(
            "/recipients/trial", shares=["scratch"], properties={"a": "1", "b": ["x", "y"]}
        )
        server.acme, server.access, server.table = acme, access_of(acme), provider.log
        server.console, server.portal = console_of(server), portal_of(acme)
        server.admin_port = int(server.admin.origin.rpartition(":")[2])
        yield server
        assert server.status("VmHWM") >> 10 < MOST_MEMORY_MIB
        assert "Unexpected failure" not in server.log


def sent(server, method, path, headers=None, body=b"", port=None):
    reply = raw_reply(port or server.port, method, path, headers or {}, body)
    assert reply.status < 500, server.log[-3000:]
    return reply


def signed(server, path, headers=None, signer=S3SigV4Auth):
    """The path and the headers of a GET, as botocore signs it."""
    keys = Credentials(server.access["accessKeyId"], server.access["secretAccessKey"])
    request = AWSRequest("GET", f"http://here{path}", headers)
    signer(keys, "s3", "us-east-1").add_auth(request)
    return request.url.removeprefix("http://here"), dict(request.headers)


def with_odd_segment(data, path):
    segments = path.split("/")
    at = data.draw(st.integers(2, len(segments) - 1))
    odd = quote(data.draw(texts | numbers.map(str)), safe="", errors="surrogatepass")
    segments[at] = data.draw(
        st.sampled_from(
            [odd, segments[at] + odd, re.sub(r"\d+", lambda _: odd, segments[at], count=1)]
        )
    )
    return "/".join(segments)


def objects_of(server):
    """The paths of some objects of both doors."""
    table = server.acme.get("/iceberg/v1/shares/sales/namespaces/eu/tables/orders").lines[0]
    log = f"{server.access['root']}/sales/eu/orders/_delta_log"
    iceberg = table["metadata-location"], table["metadata"]["snapshots"][-1]["manifest-list"]
    delta = (
        f"{log}/{name}"
        for name in (f"{2:020}.json", f"{2:020}.checkpoint.parquet", "_last_checkpoint")
    )
    return [location.removeprefix("s3:/") for location in (*iceberg, *delta)]


@given(st.data(), st.booleans())
def test_signatures(server, data, is_presigned):
    sound = objects_of(server)[0]
    path, headers = signed(server, sound, None, S3SigV4QueryAuth if is_presigned else S3SigV4Auth)
    expected = sent(server, "GET", path, headers)
    assert expected.status == 200
    if is_presigned:
        path = f"{sound}?{quote(data.draw(damaged(path.partition('?')[2].encode())), safe='&=%')}"
    else:
        name = data.draw(st.sampled_from(sorted(headers)))
        headers[name] = data.draw(
            texts | damaged(headers[name].encode()).map(lambda b: b.decode("latin-1"))
        )
    reply = sent(server, "GET", path, headers)
    assert reply.status >= 400 or reply.body == expected.body


@given(st.data())
def test_keys_of_objects(server, data):
    path = with_odd_segment(data, data.draw(st.sampled_from(objects_of(server))))
    assert b"tenant=2" not in sent(server, "GET", *signed(server, path)).body


bounds = st.just("") | numbers.map(str) | st.integers(0, 3000).map(str)


@given(st.tuples(bounds, bounds).map("bytes={0[0]}-{0[1]}".format) | texts.map(escaped))
def test_ranges_of_objects(server, wanted):
    path = objects_of(server)[1]
    whole = sent(server, "GET", *signed(server, path)).body
    reply = sent(server, "GET", *signed(server, path, {"Range": wanted}))
    if reply.status == 206:
        first, last = wanted.removeprefix("bytes=").split("-")
        assert reply.body == (
            whole[int(first) : int(last or len(whole)) + 1] if first else whole[-int(last) :]
        )
    else:
        assert reply.status in (400, 416) or reply.body == whole


LISTING = ["prefix", "delimiter", "max-keys", "start-after", "continuation-token", "encoding-type"]
prefixes = st.sampled_from(["s3/", "s3/sales/eu/orders/", "s3/sales/eu/orders/_delta_log/"])


@given(
    st.dictionaries(
        st.sampled_from(LISTING), texts | numbers | st.builds(str.__add__, prefixes, texts)
    )
)
def test_listings(server, fields):
    query = query_string({"list-type": 2, **fields}).replace("+", "%20")
    assert sent(server, "GET", *signed(server, f"/delta-sharing?{query}")).status != 403


NAMES = ["warehouse", "parent", "snapshots", "format", "columns", "limit", "version", "formulas"]


@given(
    st.data(),
    st.sampled_from(["GET", "HEAD", "POST", "DELETE"]),
    st.dictionaries(
        st.sampled_from(NAMES), texts | numbers | st.sampled_from(["id", "xlsx"]), max_size=2
    ),
)
def test_iceberg_and_downloads(server, data, method, fields):
    table = "/iceberg/v1/shares/sales/namespaces/eu/tables/orders"
    sound = [
        table,
        f"{table}/credentials",
        f"{table}/metrics",
        "/iceberg/v1/config",
        "/iceberg/v1/oauth/tokens",
    ]
    path = "/delta-sharing" + data.draw(
        st.sampled_from([*sound, f"{route(ORDERS)}/export", "/rotate-secret"])
    )
    path = with_odd_segment(data, path) if data.draw(st.booleans()) else path
    headers, body = (
        {"Authorization": f"Bearer {server.acme.token}"},
        json.dumps(data.draw(json_values)).encode(),
    )
    sent(server, method, f"{path}?{query_string(fields)}", headers, body)


@given(st.data(), st.sampled_from(["console", "portal"]))
def test_sealed_sessions(server, data, site):
    sound = getattr(server, site).session.cookies[f"{site}-session"]
    text = data.draw(texts | damaged(sound.encode()).map(lambda b: b.decode("latin-1")))
    port, path = (server.admin_port, "/") if site == "console" else (None, "/delta-sharing/portal/")
    reply = sent(server, "GET", path, {"Cookie": f"{site}-session={text}"}, port=port)
    # Base64 has bits to spare at its end, and skips what is not of its alphabet.
    assert reply.status != 200 or sound.partition("~")[2][:-1] in text
    sent(
        server, "GET", f"/sign-in?link={escaped(text)}&next={escaped(text)}", port=server.admin_port
    )
    assert sent(server, "POST", f"/delta-sharing/invitation?code={escaped(text)}").status >= 400


PAGES = {
    **{
        name: {}
        for name in ("usage", "trail", "recipients", "tables", "health", "streams", "expiring")
    },
    **{name: {"name": "scratch.d.t"} for name in ("edit-table", "table-history")},
    **{
        name: {"name": "trial"}
        for name in ("edit-recipient", "recipient", "recipient-usage", "invite")
    },
    "edit-share": {},
    "add-tables": {"share": "scratch"},
}
PARAMETERS = [
    "name",
    "share",
    "location",
    "search",
    "pageToken",
    "since",
    "until",
    "by",
    "within",
    "format",
]


@given(
    st.data(),
    st.sampled_from(sorted(PAGES)),
    st.dictionaries(st.sampled_from(PARAMETERS), texts, max_size=2),
)
def test_pages_and_forms(server, data, name, parameters):
    cookie = {"Cookie": "; ".join(map("=".join, server.console.session.cookies.items()))}
    sent(
        server,
        "GET",
        f"/{name}?{query_string(PAGES[name] | parameters)}",
        cookie,
        port=server.admin_port,
    )
    fields = server.console.open(name, **PAGES[name]).fields
    fields |= data.draw(
        st.dictionaries(
            st.sampled_from([*fields, "preview", "browse", "table-1"]), texts, max_size=2
        )
    )
    path, body = f"/{name}?{urlencode(PAGES[name])}", query_string(fields).encode()
    sent(server, "POST", path, cookie, body, server.admin_port)
    cookie = {"Cookie": f"portal-session={server.portal.session.cookies['portal-session']}"}
    page = data.draw(st.sampled_from(["", "table", "rows", "code", "download", "secret"]))
    sent(
        server,
        "GET",
        f"/delta-sharing/portal/{page}?{query_string({'name': ORDERS} | parameters)}",
        cookie,
    )


operands = st.sampled_from(["id", "tenant", "${recipient.a}", "'${recipient.b}'", "NULL", "none"])
operands |= numbers.map(str) | texts | texts.map("'{}'".format) | texts.map("DATE '{}'".format)
conditions = st.recursive(
    st.builds(
        str.format,
        st.sampled_from(
            ["{} = {}", "{} < {}", "{} IN ({})", "{} LIKE {}", "id BETWEEN {} AND {}", "{} IS {}"]
        ),
        *(operands, operands),
    ),
    lambda inner: st.builds(
        str.format, st.sampled_from(["NOT ({})", "{} AND {}", "({} OR {})", "{}{}"]), inner, inner
    ),
    max_leaves=4,
)


@given(
    conditions
    | st.sampled_from(["(" * 8000 + "id", "NOT " * 4000 + "id", " OR ".join(["id = 1"] * 1500)])
)
def test_row_filters(server, sql):
    path, token = f"/api/v1{table_path('scratch.d.filtered')}", {"Authorization": f"Bearer {ADMIN}"}
    body = json.dumps({"location": str(server.table), "rowFilter": sql}).encode()
    if sent(server, "PUT", path, token, body, server.admin_port).status < 300:
        sent(server, "GET", f"{path}/explain?recipient=trial", token, port=server.admin_port)


def test_input_past_a_limit_is_refused(server):
    token, long = {"Authorization": f"Bearer {ADMIN}"}, "x" * 70_000
    for path, body in (
        ("/shares/big", {"comment": long}),
        ("/shares/big", {"properties": dict.fromkeys(range(51), "")}),
        (f"/shares/{long[:256]}", {}),
        (table_path("scratch.d.big"), {"location": f"/{long}"}),
        (
            table_path("scratch.d.big"),
            {"location": str(server.table), "rowFilter": f"id = '{long}'"},
        ),
        ("/recipients/big", {"comment": long}),
    ):
        assert re.search(r"\d", server.admin.refusal(400, "PUT", path, body))
    assert sent(server, "POST", "/sign-in", token, b"a&" * 30_000, server.admin_port).status == 400
    assert sent(server, "POST", "/delta-sharing/portal/sign-in", {}, b"a" * 100_000).status == 413


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    """A server, its index as it was built, and the right answers."""
    folder = tmp_path_factory.mktemp("index")
    log = Log(folder / "t")
    log.commit(
        *(
            add(f"f{n}", {"numRecords": 1, "minValues": {"id": n}, "maxValues": {"id": n}})
            for n in range(3000)
        )
    )
    log.checkpoint()
    (folder / "config.yaml").write_text(json.dumps(config_of({"t": log}, signingKeys=["k" * 32])))
    server = Server(["serve", "-c", "config.yaml"], folder)
    right = index_answers(server)
    server.stop()
    return folder, shutil.copytree(folder / ".sharing-server/index", folder / "sound"), right


def index_answers(server):
    asked = ({}, {"predicateHints": ["id = 7"]}, {"maxFiles": 5})
    return [
        [(f["name"], f["id"], f["stats"]) for f in server.query(**each).files] for each in asked
    ]


@settings(max_examples=settings().max_examples // 5)  # Each starts a server.
@given(st.data())
def test_files_of_the_index(indexed, data):
    folder, sound, right = indexed
    shutil.rmtree(index := folder / ".sharing-server/index")
    shutil.copytree(sound, index)
    path = data.draw(
        st.sampled_from(sorted(p for p in index.rglob("*") if p.is_file() and p.stat().st_size))
    )
    path.write_bytes(data.draw(damaged(path.read_bytes())))
    server = Server(["serve", "-c", "config.yaml"], folder)
    try:
        assert [*map(sorted, index_answers(server))] == [*map(sorted, right)]
    finally:
        server.stop()
