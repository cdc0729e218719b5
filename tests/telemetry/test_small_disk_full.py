"""With stateDir on a disk of 8 MiB. It needs the right to mount a tmpfs."""

import shutil
import subprocess
from contextlib import suppress

import pytest
import requests

from tests.support.processes import eventually

MIB = 1 << 20


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / ".sharing-server").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving=0):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while not leaving or shutil.disk_usage(disk).free > leaving:
            file.write(bytes(4096))


def flood(caller, count):
    """Leaves records of about 1 kB each, and gives the id of the last."""
    name, headers = "n" * 200, {"Authorization": f"Bearer {caller.token}"}
    url = f"{caller.endpoint}/shares/{name}/schemas/{name}/tables/{name}/version"
    with requests.Session() as session:
        replies = [session.get(url, headers=headers).headers for _ in range(count)]
    return replies[-1]["X-Request-Id"]


def readiness(server):
    return requests.get(f"http://127.0.0.1:{server.port}/readyz").status_code


def audit_text(disk):
    with suppress(FileNotFoundError):  # It was rotated meanwhile.
        return "".join(path.read_text() for path in disk.glob("audit.jsonl*"))
    return ""


def test_the_audit_log_of_two_workers_cannot_fill_the_disk(disk, administered):
    server, acme = administered.serve_sales("--workers", "2", limits={"requestsPerSecond": 10**6})
    for _ in range(10):
        last = flood(acme, 1000)
    eventually(lambda: last in audit_text(disk))
    assert MIB < len(audit_text(disk)) < 2.2 * MIB
    server.admin.delete("/recipients/acme")
    eventually(lambda: acme.get("/shares").status == 401)
    assert readiness(server) == 200 and "Cannot write the audit log" not in server.log


def test_on_a_nearly_full_disk_records_go_to_the_servers_log(disk, administered):
    server, acme = administered.serve_sales()
    first = flood(acme, 1)
    fill(disk, leaving=int(1.2 * MIB))
    flood(acme, 1500)
    # Each record is in one of the two, as a short batch may still fit.
    eventually(lambda: (server.log + audit_text(disk)).count('"action":"version"') == 1501)
    assert "Cannot write the audit log (its disk is nearly full)" in server.log
    assert first in audit_text(disk) and shutil.disk_usage(disk).free > 0.7 * MIB
    server.admin.delete("/recipients/acme")
    assert acme.get("/shares").status == 401 and readiness(server) == 200


def test_a_full_disk_stores_a_revocation_and_is_unready_once_it_cannot(disk, administered):
    server, acme = administered.serve_sales()
    fill(disk)
    assert readiness(server) == 200
    server.admin.delete("/recipients/acme")
    assert acme.get("/shares").status == 401

    statuses = []
    while 503 not in statuses and len(statuses) < 50:
        fill(disk)
        statuses.append(server.admin.request("PUT", f"/recipients/r{len(statuses)}").status_code)
    assert statuses[-1] == 503
    eventually(lambda: readiness(server) == 503)

    (disk / "filler").unlink()
    eventually(lambda: readiness(server) == 200)
    server.admin.put("/recipients/globex")
    assert (disk / "admin.sqlite.reserve").stat().st_size == MIB // 2
