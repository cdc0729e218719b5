"""The audit log stays within its bound, and its rotation loses no record that the bound allows."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sharing_server.config.settings import Settings
from sharing_server.telemetry.audit_sink import AuditSink
from tests.support.logs import Log
from tests.support.processes import eventually


def line(*key):
    return json.dumps(key).ljust(99).encode() + b"\n"


def records_in(folder):
    texts = (path.read_text() for path in folder.glob("audit*"))
    return sorted(tuple(json.loads(each)) for text in texts for each in text.splitlines())


def test_workers_that_share_a_log_lose_nothing_when_it_is_rotated(tmp_path):
    sinks = [AuditSink(tmp_path / "audit", 160_000) for _ in range(4)]

    def work(worker):
        for number in range(300):
            sinks[worker].write(line(worker, number))

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, range(4)))
    assert records_in(tmp_path) == [(w, number) for w in range(4) for number in range(300)]
    assert 6 <= len(list(tmp_path.glob("audit*"))) <= 7


def test_the_oldest_records_go_and_nobody_elses_files(tmp_path):
    (own := tmp_path / "audit.1").write_text("")
    sinks = [AuditSink(tmp_path / "audit", 8000) for _ in range(3)]
    for number in range(500):
        sinks[number % 3].write(line(number))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 8000
    assert records_in(tmp_path) == [(number,) for number in range(420, 500)] and own.exists()


def test_a_log_from_before_the_bound_outlasts_the_first_rotation(tmp_path):
    (tmp_path / "audit").write_bytes(b"".join(map(line, range(200))))
    AuditSink(tmp_path / "audit", 8000).write(line(200))
    assert len(records_in(tmp_path)) == 201 and (tmp_path / "audit").read_bytes() == line(200)


def test_without_a_bound_nothing_is_rotated(tmp_path):
    sink = AuditSink(tmp_path / "audit", 0)
    for number in range(100):
        sink.write(line(number))
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [10_000]


@pytest.mark.slow
def test_a_server_has_a_bound_by_default_and_keeps_to_its_own(serve, tmp_path):
    assert Settings.from_values({"version": 1}, tmp_path).audit_bytes == 1 << 30
    server = serve({"t": Log(tmp_path / "t")}, auditBytes=8000)
    for _ in range(10):
        server.version()
        server.settled()
    eventually(lambda: len(list(tmp_path.glob(".sharing-server/audit.jsonl.*"))) > 1)
