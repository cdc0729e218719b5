"""The audit log loses nothing in silence, holds nothing up, and cannot be flooded."""

import json
import re
import resource
import socket
import subprocess
import sys
import threading

import pytest
import requests
import yaml

from tests.support.logs import Log, metadata, protocol
from tests.support.minio import free_port
from tests.support.processes import eventually
from tests.support.servers import TOKEN, config_of


@pytest.fixture
def log(tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    return log


def ids_of(caller, count):
    return [caller.version().headers["X-Request-Id"] for _ in range(count)]


def test_a_short_write_spoils_no_record(serve, log, tmp_path):
    path, unlimited = tmp_path / ".sharing-server/audit.jsonl", resource.RLIM_INFINITY
    server = serve({"t": log})
    ids = ids_of(server, 50)  # The limit binds the server's log too, so this must be the longer.
    assert len(server.settled().audit()) == 50
    resource.prlimit(
        server.process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 100, unlimited)
    )
    ids += ids_of(server, 3)
    eventually(lambda: ids[-1] in server.log)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    ids += ids_of(server, 3)
    eventually(lambda: ids[-1] in path.read_text())
    logged = map(json.loads, re.findall(r"audit log \(.*?\): (.*)", server.log))
    assert sorted(record["requestId"] for record in (*server.audit(), *logged)) == sorted(ids)


def test_a_record_is_not_joined_to_what_a_crash_left(serve, log, tmp_path):
    (path := tmp_path / "audit").write_text('{"version":1,"ti')
    (id,) = ids_of(serve({"t": log}, auditLog="audit"), 1)
    eventually(lambda: id in path.read_text())
    assert json.loads(path.read_text().splitlines()[1])["requestId"] == id


@pytest.mark.slow
def test_pipes_that_nobody_reads_hold_up_nothing(log, tmp_path):
    config = config_of({"t": log}, auditLog="-", port=(port := free_port()))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "sharing_server", "serve", "-c", tmp_path / "config.yaml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            assert "Serving" in server.stderr.readline()
            for _ in range(200):  # Each is audited, and logged.
                url = f"http://127.0.0.1:{port}/delta-sharing/shares/absent"
                requests.get(url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=10)
            assert requests.get(f"http://127.0.0.1:{port}/healthz", timeout=10).ok
            server.terminate()
            audit, logged = server.communicate()
        finally:
            server.kill()
    assert [json.loads(line)["status"] for line in audit.splitlines()] == [404] * 200
    assert logged.count("does not exist") == 200


def test_the_providers_faults_are_failures_with_a_warning(serve, log, tmp_path):
    tables = {
        "missing": tmp_path / "nothing",
        "hiding": {"location": log, "hideColumns": "absent"},
        "sliced": {"location": log, "partitionFilter": {"id": "1"}},
        "unknown": Log(tmp_path / "u", protocol("fromTheFuture"), metadata()),
    }
    server = serve(tables | {"t": log}, rewriteLocation="copies")
    assert [server.query(name).status for name in tables] == [400, 403, 403, 400]
    assert server.query(version=9).status == 400
    assert len(server.settled().audit()) == 5
    assert [record["outcome"] for record in server.audit()] == ["failed"] * 4 + ["refused"]
    assert re.findall(r" (\w+) \[\w+\] POST", server.log) == ["WARNING"] * 4 + ["INFO"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/shares", 401),
        ("GET", "/files/s/d/t/0/a?recipient=default", 403),
        ("POST", "/oauth/token", 401),
        ("GET", "/made/up", 404),
    ],
)
@pytest.mark.slow
def test_a_flood_without_credentials_is_bounded_and_hurts_no_neighbour(
    serve, log, method, path, status
):
    server = serve({"t": log}, limits={"unauthenticatedPerSecond": 1})
    stranger = server.with_token("wrong")
    answers = [stranger.request(method, path) for _ in range(100)]
    let_through = sum(answer.status == status for answer in answers)
    assert answers[0].status == status
    assert 39 <= let_through < 70
    refused = next(answer for answer in answers if answer.status != status)
    assert "limits.unauthenticatedPerSecond" in refused.refusal(429)

    assert requests.get(server.query().files[0]["url"]).ok
    assert requests.get(f"http://127.0.0.1:{server.port}/healthz").ok
    server.stop()
    summaries = [record for record in server.audit() if record["action"] == "throttled"]
    assert sum(record["requests"] for record in summaries) == 100 - let_through
    assert len(server.audit()) - 2 == let_through + len(summaries) < 75
    assert len(server.log.splitlines()) < 80


def test_each_address_has_its_own_count(serve, log):
    server = serve({"t": log}, trustedProxies="127.0.0.1", limits={"unauthenticatedPerSecond": 1})

    def status_from(address):
        headers = {"X-Forwarded-For": address}
        return server.with_token(None).request("GET", "/shares", headers=headers).status

    assert 429 in {status_from(f"2001:db8::{n}") for n in range(100)}  # One subscriber's.
    assert status_from("2001:db8:1::1") == status_from("192.0.2.1") == 401


def test_malformed_requests_do_not_flood_the_log(serve, log):
    server = serve({"t": log})
    for _ in range(60):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nno colon\r\n\r\n")
            assert b"400" in connection.recv(100)
    assert 0 < server.log.count("malformed HTTP") < 30


async def test_a_record_is_logged_if_no_thread_can_write_it(in_process, log, monkeypatch, caplog):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    client = await in_process({"t": log})
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert (await client.get("/shares")).status == 200
    assert '"status":200' in caplog.text
