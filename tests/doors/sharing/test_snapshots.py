import hashlib
import time

import pytest

from tests.support.logs import EPOCH_MS, Log, add, field, metadata, minute, protocol, remove
from tests.support.processes import eventually
from tests.support.rows import column
from tests.support.servers import DELTA, PARQUET, pages, route

both_formats = pytest.mark.parametrize("capabilities", [PARQUET, DELTA])


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t")
    first = log.append(1, 2)
    log.append(3)
    log.commit(remove(first), log.data("3.parquet", id=[4, 5, 6]))
    return log


@pytest.fixture
def server(serve, log):
    return serve({"t": log})


@pytest.mark.parametrize("use_delta_format", [None, False, True])
@pytest.mark.slow
def test_time_travel(server, use_delta_format):
    def ids(**at):
        return column(server.rows(use_delta_format=use_delta_format, **at))

    assert ids() == [3, 4, 5, 6]
    assert ids(version=0) == []
    assert ids(version=2) == ids(timestamp=minute(2)) == ids(timestamp=minute(2, 59)) == [1, 2, 3]


@pytest.mark.parametrize(
    "text",
    ["2026-01-01T00:02:00Z", "2026-01-01T01:02:00 01:00", "2026-01-01 00:02:00", minute(1, 1)],
)
def test_a_starting_timestamp_gives_the_first_version_at_or_after_it(server, text):
    assert server.version(startingTimestamp=text).version == 2


@both_formats
def test_metadata_at_a_version_has_its_totals(server, log, capabilities):
    size = sum((log.root / f"{n}.parquet").stat().st_size for n in (1, 2))
    for at in ({"version": 2}, {"timestamp": minute(2)}):
        answer = server.metadata(capabilities=capabilities, **at)
        assert (answer.version, len(answer.lines)) == (2, 2)
        assert (answer.metadata["numFiles"], answer.metadata["size"]) == (2, size)
        assert answer.headers["delta-sharing-capabilities"] == capabilities.partition(";")[0]


@both_formats
def test_files_of_a_named_version_carry_it_and_its_time(server, capabilities):
    files = server.query(capabilities=capabilities, version=2).files
    assert {(f["version"], f["timestamp"]) for f in files} == {(2, EPOCH_MS + 120_000)}


@pytest.mark.parametrize(
    ("capabilities", "scheme", "algorithm"),
    [
        (PARQUET, None, "md5"),
        (DELTA, None, "sha256"),
        (DELTA, "parquet", "md5"),
        (PARQUET, "Delta", "sha256"),
    ],
)
def test_file_ids_are_those_of_the_reference_server(server, capabilities, scheme, algorithm):
    answer = server.query(capabilities=capabilities, headers={"fileidhash": scheme}, version=1)
    assert answer.files[0]["id"] == hashlib.new(algorithm, b"1.parquet").hexdigest()
    assert answer.headers.get("fileidhash") == (scheme and scheme.lower())


@both_formats
def test_an_end_action_comes_only_when_asked_for(server, capabilities):
    assert server.query(capabilities=capabilities).all("endStreamAction") == []
    answer = server.query(capabilities=f"{capabilities};includeEndStreamAction=true")
    assert "includeendstreamaction=true" in answer.headers["delta-sharing-capabilities"]
    expiry = answer.end["minUrlExpirationTimestamp"]
    assert expiry == answer.files[0]["expirationTimestamp"]
    assert 3400 < expiry / 1000 - time.time() <= 3600


def test_an_asynchronous_query_is_answered_at_once(server):
    answer = server.query(capabilities=f"{DELTA};asyncquery=true", idempotency_key="k")
    assert answer.names == ["2.parquet", "3.parquet"]


@both_formats
@pytest.mark.slow
def test_pages_hold_every_file_once_and_only_max_files_pages(serve, tmp_path, capabilities):
    log = Log(tmp_path / "big")
    names = sorted(f"file-{n}" for n in range(2500))
    log.commit(*map(add, names))
    server = serve({"t": log}, queryTablePageSizeLimit=1000)
    assert server.query(capabilities=capabilities).names == names
    answers = pages(server.query, capabilities=capabilities, maxFiles=5000)
    assert [len(answer.files) for answer in answers] == [1000, 1000, 500]
    assert sorted(name for answer in answers for name in answer.names) == names


def test_a_token_is_good_only_for_its_own_purpose_table_and_query(serve, log):
    server = serve({"t": log, "other": log})
    end = server.query(maxFiles=1, includeRefreshToken=True).end
    page, refresh = end["nextPageToken"], end["refreshToken"]
    for answer in (
        server.query("other", maxFiles=1, pageToken=page),
        server.query("other", refreshToken=refresh),
        server.query(maxFiles=1, pageToken=page, version=1),
        server.query(maxFiles=1, pageToken=refresh),
        server.query(refreshToken=page),
        server.query(refreshToken="é\ud800".encode(errors="replace").decode()),
        server.changes(startingVersion=1, maxFiles=1, pageToken=page),
    ):
        assert "not issued for this request" in answer.refusal()


def test_tokens_expire(serve, log):
    server = serve({"t": log}, refreshTokenTtlMs=1)
    token = server.query(includeRefreshToken=True).end["refreshToken"]
    eventually(lambda: server.query(refreshToken=token).status != 200)
    assert "expired" in server.query(refreshToken=token).refusal()


def test_an_end_without_a_start_is_ignored(serve, log):
    server = serve({"t": log})
    assert server.query(endingVersion=1).names == server.query().names
    assert server.query(endingVersion=1, version=2).version == 2


def test_deeply_nested_values_are_refused_or_ignored(serve, log):
    server = serve({"t": log})
    refused = ["version", "timestamp", "startingVersion", "maxFiles", "includeRefreshToken"]
    ignored = ["limitHint", "predicateHints", "jsonPredicateHints", "unknown"]
    for deep in ("[" * 1000 + "]" * 1000, '{"a":' * 1000 + "1" + "}" * 1000):
        for name in (*refused, *ignored):
            paging = "" if name == "maxFiles" else '"maxFiles":1,'
            answer = server.request(
                "POST", f"{route('t')}/query", data=f'{{{paging}"{name}":{deep}}}'
            )
            assert answer.status == (400 if name in refused else 200), name


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"version": 4}, "the latest is 3"),
        ({"version": -1}, "version must be a whole number"),
        ({"version": True}, "version must be a whole number"),
        ({"version": 1, "timestamp": minute(1)}, "only one of"),
        ({"timestamp": "yesterday"}, "timestamp must be a time"),
        ({"timestamp": "2020-01-01T00:00:00Z"}, "before the table's history"),
        ({"timestamp": minute(9)}, "after the table's latest version"),
        ({"maxFiles": 0}, "maxFiles"),
        ({"startingVersion": 2, "endingVersion": 1}, "before its start"),
        ({"startingVersion": 2, "endingVersion": 4}, "the latest is 3"),
    ],
)
@pytest.mark.slow
def test_impossible_queries_are_refused(server, body, cause):
    assert cause in server.query(**body).refusal()


def test_bodies_that_are_no_json_object(server):
    assert server.request("POST", f"{route('t')}/query").version == 3
    for body in (b"{", b"[]", b"\xff"):
        assert "JSON" in server.request("POST", f"{route('t')}/query", data=body).refusal()


def test_partition_values_of_every_awkward_kind(serve, tmp_path):
    """The Python client takes binary partition values in the delta format only."""
    fields = [field("id", "long"), field("bytes", "binary"), field("line\u2028", "string")]
    log = Log(tmp_path / "t", protocol(), metadata(*fields, partition_by=["bytes", "line\u2028"]))
    log.commit(
        log.data("a", {"bytes": "\x01\x02a", "line\u2028": 'é "x"\\\u2028'}, id=[1]),
        log.data("b", {"bytes": None}, id=[2]),
    )
    server = serve({"t": log})
    assert server.query().text.isascii()
    rows = sorted(server.rows(use_delta_format=True), key=lambda row: row["id"])
    assert [list(row.values()) for row in rows] == [
        [b"\x01\x02a", 1, 'é "x"\\\u2028'],
        [None, 2, None],
    ]
