"""Query ids, for clients that poll where a load or copies are not ready."""

import shutil
from functools import partial

import pytest
import yaml

from sharing_server.doors.sharing import async_queries
from tests.support.administered import ADMIN, AdminApi
from tests.support.holding import held_while
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.processes import eventually
from tests.support.servers import DELTA, config_of, pages, route

ASYNC = f"{DELTA};asyncquery=true"
LOADING = "sharing_server.delta.log.delta_log.DeltaLog.files"
COPYING = "sharing_server.rewrite.rewriter.make_copies"


def impatiently(flag, name):
    async_queries._FIRST_WAIT_SECONDS = 0.05
    held_while(flag, name)


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("pin", "long")))
    for id in (1, 2, 3):
        added = log.data(f"{id}", id=[id])
        bounds = {"minValues": {"id": id}, "maxValues": {"id": id}}
        log.commit(add(f"{id}", {"numRecords": 1, **bounds}, size=added["add"]["size"]))
    return log


@pytest.fixture
def held(tmp_path):
    (tmp_path / "held").touch()
    return tmp_path / "held"


@pytest.fixture
def slow(start, held, tmp_path):
    """A replica that cannot finish something for as long as a file exists."""

    def slow(table, name=LOADING, **settings):
        config = config_of({"t": table, "u": table}, rewriteLocation="copies", **settings)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return start("serve", "-c", "config.yaml", prepare=partial(impatiently, held, name))

    return slow


def id_of(answer):
    (status,) = answer.all("queryStatus")
    assert (len(answer.lines), status["status"]) == (1, "pending")
    assert "asyncquery=true" in answer.headers["delta-sharing-capabilities"]
    return status["queryId"]


def poll(server, id, table="t", **body):
    return server.request("POST", f"{route(table)}/queries/{id}", ASYNC, json=body)


def ready(server, id, **body):
    return eventually(lambda: (answer := poll(server, id, **body)).all("protocol") and answer)


@pytest.mark.slow
def test_any_replica_answers_with_the_version_that_was_asked(slow, held, log):
    table = {"location": log, "historyShared": False}
    server, other = slow(table), slow(table)
    id = id_of(pending := server.query("t", ASYNC, predicateHints=["id > 1"]))
    assert (pending.version, id_of(poll(other, id))) == (3, id)
    log.append(4), held.unlink()
    answer = ready(other, id)
    assert (answer.version, answer.names) == (3, ["2", "3"])
    assert ready(server, id).names == answer.names
    assert eventually(lambda: server.query("t", ASYNC).names) == ["1", "2", "3", "4.parquet"]


@pytest.mark.slow
def test_a_query_is_billed_once_however_often_it_is_polled(slow, held, log):
    admin = {"port": 0, "tokens": [{"name": "ops", "token": ADMIN, "role": "admin"}]}
    server, other = slow(log, admin=admin), slow(log, admin=admin)
    plain = id_of(server.query("t", ASYNC))
    retried = [id_of(each.query("t", ASYNC, idempotencyKey="k")) for each in (server, other)]
    assert id_of(poll(other, plain)) == plain
    held.unlink()
    for id in (plain, *retried):
        for each in (server, other):
            size = sum(file["size"] for file in ready(each, id).files)
            pages(partial(poll, each, id), maxFiles=2)
    other.stop()
    assert [item["dataBytes"] for item in AdminApi(server.settled()).items("/usage")] == [2 * size]


def test_pages_keep_the_file_ids_of_the_first_request(slow, held, log):
    server, scheme = slow(log), {"fileidhash": "parquet"}
    id = id_of(server.query("t", ASYNC, scheme, maxFiles=2))
    held.unlink(), ready(server, id)
    paged = pages(partial(poll, server, id), maxFiles=2)
    assert [len(page.files) for page in paged] == [2, 1]
    ids = [file["id"] for page in paged for file in page.files]
    assert ids == [file["id"] for file in server.query("t", DELTA, scheme).files]


@pytest.mark.parametrize("fields", [{}, {"version": 2}, {"startingVersion": 2}])
@pytest.mark.slow
def test_copies(slow, held, log, fields):
    server = slow({"location": log, "hideColumns": "pin"}, COPYING)
    id = id_of(server.query("t", ASYNC, **fields))
    log.append(4), held.unlink()
    assert len(ready(server, id).files) == (2 if fields else 3)


def test_a_retry_gets_the_same_id(slow, log):
    server = slow(log)
    id = id_of(server.query("t", ASYNC, idempotencyKey="k"))
    log.append(4)
    assert id_of(server.query("t", ASYNC, idempotencyKey="k")) == id
    assert id_of(server.query("t", ASYNC, idempotencyKey="other")) != id


@pytest.mark.slow
def test_a_key_outlives_its_id(slow, log):
    server = slow(log, queryTablePageTokenTtlMs=1000)
    first = id_of(server.query("t", ASYNC, idempotencyKey="k"))
    eventually(lambda: poll(server, first).status == 404)
    assert id_of(server.query("t", ASYNC, idempotencyKey="k")) != first


def test_nested_hints_are_left_out(slow, held, log):
    server, body = slow(log), '{"predicateHints":' + "[" * 990 + "]" * 990 + "}"
    id = id_of(server.request("POST", f"{route('t')}/query", ASYNC, data=body))
    held.unlink()
    assert len(ready(server, id).files) == 3


def test_hints_that_would_not_fit_a_url_are_left_out(slow, held, log):
    server, hint = slow(log), f"id = 1 OR pin IN ({','.join(str(n**5) for n in range(1500))})"
    id = id_of(server.query("t", ASYNC, predicateHints=[hint], limitHint=1))
    held.unlink()
    assert (len(id) < 1000, len(ready(server, id).files)) == (True, 3)


def test_an_id_opens_nothing_else(slow, held, log):
    server = slow(log)
    id = id_of(server.query("t", ASYNC))
    held.unlink()
    for answer in (poll(server, id, "u"), poll(server, id[:-3]), poll(server, "7")):
        assert "query id is not yours" in answer.refusal(404)
    assert poll(server.with_token("wrong"), id).status == 401
    assert ready(server, id, version=1).version == 3
    shutil.rmtree(log.root)
    grown = Log(log.root, protocol(), metadata(id="other"))
    grown.append(1), grown.append(2), grown.append(3)
    assert "has been replaced" in poll(server, id).refusal()
