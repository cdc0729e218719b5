"""Whatever a caller sends, the answer is no 5xx, and its text stays text."""

import json
import re
from base64 import b64encode
from urllib.parse import quote

import pytest
import requests
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.values import altered, damaged, json_values, numbers, texts
from tests.fuzz.wire import escaped, query_string, raw_reply
from tests.support.features import HIDES, People
from tests.support.identity_provider import IdentityProvider
from tests.support.logs import Log, add, field, metadata, minute, protocol
from tests.support.servers import DELTA, EITHER, PARQUET, TOKEN, Server, config_of, route

TYPES = [
    *("long", "byte", "float", "double", "decimal(38,18)", "string", "binary", "boolean"),
    *("date", "timestamp"),
]
COLUMNS = [f"{prefix}{n}" for prefix in "cp" for n in range(len(TYPES))]
FIELDS = [
    *("version", "timestamp", "startingVersion", "endingVersion", "startingTimestamp"),
    *("endingTimestamp", "maxFiles", "maxResults", "pageToken", "refreshToken", "limitHint"),
    *("includeRefreshToken", "includeHistoricalMetadata", "includeHistoricalProtocol"),
    *("predicateHints", "jsonPredicateHints", "location"),
]
HEADERS = [
    *("delta-sharing-capabilities", "fileidhash", "User-Agent", "Accept-Encoding", "Host", "Range"),
    *("X-Forwarded-For", "Content-Type", "Content-Encoding"),
]
ACTIONS = {"version": "GET", "metadata": "GET", "changes": "GET", "query": "POST"}
ACTIONS["temporary-table-credentials"] = "POST"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    fields = map(field, COLUMNS, TYPES * 2)
    typed = Log(folder / "typed", protocol(), metadata(*fields, partition_by=COLUMNS[len(TYPES) :]))
    typed.commit(add("bare", None, dict.fromkeys(COLUMNS[len(TYPES) :], "1")))
    (plain := Log(folder / "t")).append(*range(50_000))
    plain.append(1)
    people = People(folder / "people")
    part = {"location": people, **HIDES, "rowFilter": "id < ${recipient.tenant}"}
    tables = {"t": plain, "typed": typed, "people": people, "part": part}
    with IdentityProvider() as idp:
        config = config_of(tables, rewriteLocation="copies", oidc=[idp.settings()], metricsPort=0)
        config["trustedProxies"] = ["127.0.0.1"]
        config["limits"] = {"unauthenticatedPerSecond": 10**6}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        server = Server(["serve", "-c", "config.yaml"], folder)
        server.idp, server.content = idp, (plain.root / "1.parquet").read_bytes()
        yield server
        server.stop()


def sent(server, method, path, headers=(), body=b""):
    headers = {"Authorization": f"Bearer {TOKEN}", **dict(headers)}
    reply = raw_reply(server.port, method, f"/delta-sharing{path}", headers, body)
    assert reply.status < 500, server.log[-3000:]
    return reply


likely = numbers | st.booleans() | st.integers(0, 5).map(minute)
fields = st.dictionaries(st.sampled_from(FIELDS), likely | likely | json_values, max_size=3)
formats = st.sampled_from([PARQUET, DELTA, EITHER]).map(lambda value: {HEADERS[0]: value})
headers = formats | st.dictionaries(st.sampled_from(HEADERS), texts, max_size=2)


@given(st.sampled_from(["t", "people"]), st.sampled_from(list(ACTIONS)), fields, headers)
def test_table_routes(server, table, action, fields, headers):
    path = f"{route(table)}/{action}?{query_string(fields)}"
    sent(server, ACTIONS[action], path, headers, json.dumps(fields).encode())


@given(st.data(), st.sampled_from(["GET", "HEAD", "POST", "PUT", "OPTIONS"]), fields)
def test_paths(server, data, method, fields):
    sound = [f"{route('t')}/query", f"{route('t')}/version", "/shares/s/all-tables", "/oauth/token"]
    segments = data.draw(st.sampled_from([*sound, "/files/s/d/t/0/1.parquet"])).split("/")
    segments[data.draw(st.integers(0, len(segments) - 1))] += escaped(data.draw(texts))
    sent(server, method, f"{'/'.join(segments)}?{query_string(fields)}")


@given(st.binary() | damaged(b'{"version": 1}') | st.just(b"[" * 100_000))
def test_bodies(server, body):
    sent(server, "POST", f"{route('t')}/query", body=body)
    assert sent(server, "POST", "/oauth/token", body=body).status >= 400


@given(st.tuples(texts | numbers, st.just(0)) | st.tuples(st.just(0), texts))
def test_waits_that_end_at_once(server, values):
    waiting = dict(zip(("waitAfterVersion", "timeoutSeconds"), values, strict=True))
    sent(server, "GET", f"{route('t')}/version?{query_string(waiting)}")


@given(st.data(), st.sampled_from(["Bearer ", "Bearer dsa1~default~", "Basic ", ""]))
def test_credentials(server, data, scheme):
    parts = {"alg": "RS256", "kid": server.idp.key_id}, {"iss": server.idp.url, "aud": "sharing"}
    unsigned = [b64encode(json.dumps(data.draw(st.just(p) | altered(p))).encode()) for p in parts]
    token = data.draw(texts | st.just(b".".join([*unsigned, b"AAAA"]).decode().replace("=", "")))
    for method, path in (("GET", "/shares"), ("POST", "/oauth/token")):
        assert sent(server, method, path, {"Authorization": scheme + token}).status in (400, 401)


@given(
    st.dictionaries(st.sampled_from(["sub", "org", "org", "exp", "nbf", "iat", "jti"]), json_values)
)
def test_claims(server, claims):
    token = {"Authorization": f"Bearer {server.idp.token(**claims)}"}
    sent(server, "POST", f"{route('part')}/query", token)


@given(st.data(), st.sampled_from([("pageToken", "nextPageToken"), ("refreshToken",) * 2]))
def test_page_and_refresh_tokens(server, data, names):
    sound = server.query(maxFiles=1, includeRefreshToken=True).end[names[1]]
    token = data.draw(damaged(sound.encode())).decode("latin-1")
    answer = server.query(maxFiles=1, **{names[0]: token})
    # The last characters of Base64 have bits to spare.
    assert answer.status == 400 or token in ("", sound) or token.startswith(sound[:-1])


@given(st.data())
def test_file_urls(server, data):
    url = next(file["url"] for file in server.query().files if file["name"] == "1.parquet")
    path = data.draw(damaged(url.removeprefix(server.endpoint).encode()))
    reply = sent(server, "GET", quote(path, safe="/?&=%"))
    assert reply.status >= 400 or reply.body == server.content


bounds = st.just("") | numbers.map(str) | st.integers(0, 400_000).map(str)


@given(st.tuples(bounds, bounds).map("bytes={0[0]}-{0[1]}".format) | texts.map("bytes={}".format))
def test_ranges(server, wanted):
    url = next(file["url"] for file in server.query().files if file["name"] == "1.parquet")
    reply, content = (
        sent(server, "GET", url.removeprefix(server.endpoint), {"Range": wanted}),
        server.content,
    )
    if reply.status == 206:
        first, last = wanted.strip().removeprefix("bytes=").split("-")
        part = (
            content[int(first) : int(last or len(content)) + 1] if first else content[-int(last) :]
        )
        assert reply.body == part
    else:
        assert reply.status in (400, 416) or reply.body == content


column = st.sampled_from([*COLUMNS, "absent", "c0.x"])
sql_value = column | texts | texts.map("'{}'".format) | texts.map("TIMESTAMP '{}'".format)
sql = st.recursive(
    st.tuples(column, st.sampled_from(["=", "<", ">=", "<>", "IS", "IN", "LIKE"]), sql_value).map(
        " ".join
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["NOT ({})", "{} AND {}", "({} OR {})", "f({}, {})", "{}{}"]),
        inner,
        inner,
    ),
    max_leaves=6,
)
value_type = st.sampled_from(
    ["bool", "int", "long", "string", "date", "float", "double", "timestamp"]
)


@st.composite
def comparison(draw):
    kind = {"valueType": draw(value_type)}
    sides = (
        {"op": "column", "name": draw(column)},
        {"op": "literal", "value": draw(texts | json_values)},
    )
    op = draw(st.sampled_from(["equal", "lessThan", "greaterThanOrEqual", "isNull"]))
    return {"op": op, "children": [side | kind for side in sides[: 1 if op == "isNull" else 2]]}


trees = st.recursive(
    comparison(),
    lambda inner: st.fixed_dictionaries(
        {"op": st.sampled_from(["and", "or", "not"]), "children": st.lists(inner, max_size=2)}
    ),
    max_leaves=4,
)


@given(st.lists(sql, max_size=2), trees | trees.flatmap(altered))
def test_hints_never_refuse(server, sql, tree):
    hints = {"predicateHints": sql, "jsonPredicateHints": json.dumps(tree)}
    body = json.dumps(hints, ensure_ascii=False).encode(errors="replace")
    assert sent(server, "POST", f"{route('typed')}/query", body=body).status == 200


def test_all_that_has_stayed_text(server):
    sent(server, "GET", "/shares/a%0D%0Aforged%22/schemas/d/tables/t/version")
    for line in server.log.splitlines():
        assert re.match(r"[\d :,-]{23} [A-Z]+ \[\S+\] ", line), line
    port = re.search(r"Metrics are on port (\d+)", server.log)[1]
    labels = re.findall(r'="([^"]*)"', requests.get(f"http://127.0.0.1:{port}/metrics").text)
    known = r"[a-z_3]*|[\d.]+|\+Inf|s\.d\.(t|typed|people|part)"
    assert [label for label in labels if not re.fullmatch(known, label)] == []
    assert 'a\r\nforged"' in {record["share"] for record in server.settled().audit()}
