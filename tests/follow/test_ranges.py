"""`follow` against servers that answer a range in other ways than ours does."""

import json
import re

import pytest

from sharing_server.follow import changes, windows
from tests.support.front import Front
from tests.support.logs import CHANGE_FEED, Log, field, mapped, metadata, protocol
from tests.support.rows import column, deltalake_rows, events

ROUTES = {"changes": CHANGE_FEED, "query": {}}
KEPT_ID = field(
    "id", "long", **{"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "id"}
)


def lines_of(body):
    return [json.loads(line) for line in body.splitlines()]


def body_of(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def is_range(request):
    return "startingVersion" in request.path or b"startingVersion" in request.body


def change_fields(request, **fields):
    """Sets parameters of a request for a range. None leaves one out."""
    if request.route.endswith("/changes"):
        asked = {k: v for k, v in (request.query | fields).items() if v is not None}
        request.path = f"{request.raw_path}?" + "&".join(f"{k}={v}" for k, v in asked.items())
    elif is_range(request):
        request.body = json.dumps(json.loads(request.body) | fields).encode()


def with_first_protocol_only(lines):
    return [lines[0], *(line for line in lines if "protocol" not in line)]


def with_protocols_last(lines):
    head, *rest, end = lines
    return [head, *sorted(rest, key=lambda line: "protocol" in line), end]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "kind", ["in order", "protocols last", "paged", "protocol comes later", "ignores the flag"]
)
def test_column_mapping_begins_within_a_range(serve, tmp_path, route, kind):
    log = Log(tmp_path / "t", protocol(), metadata(configuration=ROUTES[route]))
    log.append(1)
    mapping = ROUTES[route] | {"delta.columnMapping.mode": "name"}
    about = metadata(KEPT_ID, mapped("n", "long", 2), configuration=mapping)
    if kind == "protocol comes later":
        log.commit(metadata(KEPT_ID, configuration=mapping))
        log.commit(protocol("columnMapping"))
        log.commit(about)
    else:
        log.commit(protocol("columnMapping"), about)
    for id in (2, 3):
        log.commit(log.data(f"with-{id}", id=[id], **{"col-2": [10 * id]}))
    asked = []

    def before(request):
        if is_range(request):
            fields = request.query or json.loads(request.body)
            asked.append(str(fields.get("includeHistoricalProtocol")).lower())
            request.gets_history = asked[-1] == "true" and kind != "ignores the flag"
            page_size = 1 if kind == "paged" else None
            change_fields(request, includeHistoricalProtocol="true", maxFiles=page_size)

    def after(request, body):
        if not hasattr(request, "gets_history") or b'"protocol"' not in body:
            return body
        if not request.gets_history:
            return body_of(with_first_protocol_only(lines_of(body)))
        return body_of(with_protocols_last(lines_of(body))) if kind == "protocols last" else body

    with Front(serve({"t": log}), before, after) as front:
        batches = changes(front.url(), starting_version=1, available_now=True)
        rows = [row for batch in batches for row in batch.rows.read_all().to_pylist()]
    assert [(row["id"], row.get("n")) for row in rows] == [(1, None), (2, 20), (3, 30)]
    assert set(asked) == {"true"}


def without_an_end(request):
    change_fields(request, endingVersion=None)


def two_versions_at_a_time():
    windows.VERSIONS_PER_REQUEST = 2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.slow
def test_files_past_the_end_arrive_once_with_their_own_range(serve, tmp_path, drain, route):
    log = Log(tmp_path / "t", protocol(), metadata(configuration=ROUTES[route]))
    with Front(serve({"t": log}), without_an_end) as front:
        for id in range(1, 6):
            log.append(id)
        first = drain(front, "--starting-version", 1, prepare=two_versions_at_a_time)
        assert (first.status, events(first)) == (0, [(id, "insert", id) for id in range(1, 6)])
        log.append(6)
        second = drain(front)  # It checks for a rollback, by a range that ends at version 5.
        assert (second.status, events(second)) == (0, [(6, "insert", 6)])


@pytest.mark.slow
def test_a_mirror_takes_nothing_from_past_the_end(serve, log, sync, mirror):
    with Front(serve({"t": log}), without_an_end) as front:
        sync(front)
        log.append(4), log.append(5), log.append(6)
        assert "snapshot" not in sync(front, prepare=two_versions_at_a_time)
        assert column(deltalake_rows(mirror)) == [1, 2, 3, 4, 5, 6]
        log.append(7), log.append(8)
        log.commit(metadata(field("id", "long"), field("n", "long")))
        said = sync(front, prepare=two_versions_at_a_time)
    assert re.findall(r"is at version (\d+)", said) == ["7"]
    assert deltalake_rows(mirror) == deltalake_rows(log.root)


def test_a_later_schema_does_not_reach_back(serve, log):
    log.commit(metadata(field("id", "long"), field("n", "long")), log.data("b", id=[4], n=[40]))

    def before(request):
        """Version 2 seems to be committed just after `follow` has asked for the latest."""
        without_an_end(request)
        if request.route.endswith("/metadata") and "version" not in request.query:
            request.path += "&version=1"

    with Front(serve({"t": log}), before) as front:
        (batch,) = changes(front.url(), starting_version=0, available_now=True)
        rows = batch.rows.read_all()
    assert (rows["id"].to_pylist(), "n" in rows.column_names) == ([1, 2, 3], False)
    assert json.loads(batch.offset)["nextVersion"] == 2
