"""Reloading, the audit log, metrics, probes, stopping and workers."""

import os
import re
import signal
import socket
import ssl
from functools import partial

import pytest
import requests
import yaml

from sharing_server.api.tls import _self_signed
from sharing_server.config.files import ConfigFiles
from tests.support.logs import Log
from tests.support.processes import eventually, fail_while
from tests.support.rows import column


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize(
    "sql", ["match_against(id, 1) = 1", "map(id) = 1", "(" * 500 + "id"], ids=len
)
@pytest.mark.slow
def test_no_row_filter_ends_a_running_server(provider, sql):
    server = provider.serve(allowAnonymous=True, rewriteLocation="copies")
    provider.table["rowFilter"] = sql
    provider.save()
    assert "last good settings stay" in server.settled().log
    assert "rowFilter" in server.log
    assert server.version("other.d.t").status == 200


@pytest.mark.parametrize(
    "step", ["sharing_server.config.document.parse_yaml", "sharing_server.state.Shares"]
)
@pytest.mark.slow
def test_nor_does_whatever_else_a_reload_raises(provider, start, step):
    provider.save(allowAnonymous=True)
    server = start("serve", "-c", provider.path, prepare=partial(fail_while, "fail", step))
    (provider.folder / "fail").touch()
    provider.save(allowAnonymous=False)
    assert "last good settings stay" in server.settled().log
    assert server.version("other.d.t").status == 200


@pytest.mark.slow
def test_a_broken_edit_changes_nothing_and_holds_up_no_removal(provider):
    tokens = [provider.add(name, 1) for name in ("stays", "goes")]
    server = provider.serve(metricsPort=0)
    stays, goes = map(server.with_token, tokens)
    file = provider.folder / "recipients/stays.yaml"
    sound = file.read_text()
    file.write_text(sound + "sahres: []\n")
    provider.path.write_text("shares: [")
    eventually(lambda: server.metric("sharing_config_broken_files") == 2)
    assert 'unknown key "sahres"' in server.settled().log

    (provider.folder / "recipients/goes.yaml").unlink()
    eventually(lambda: goes.version().status == 401)
    assert column(stays.rows()) == [11, 12]

    file.write_text(sound.replace("- s\n", "- other\n"))
    provider.save(port=1)
    eventually(lambda: server.metric("sharing_config_broken_files") == 0)
    assert (stays.version().status, stays.version("other.d.t").status) == (404, 200)
    assert "A change of port needs a restart" in server.settled().log


def test_kubernetes_swaps_a_link(provider, start):
    mount = provider.folder / "mount"

    def publish(generation, token):
        (folder := mount / f"..{generation}").mkdir(parents=True)
        config = provider.config | {"authorization": {"bearerToken": "${file:token}"}}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "token").write_text(token)
        (mount / "..draft").symlink_to(folder.name)
        (mount / "..draft").rename(mount / "..data")

    publish(1, "old")
    for name in ("config.yaml", "token"):
        (mount / name).symlink_to(f"..data/{name}")
    server = start("serve", "-c", mount / "config.yaml")
    assert server.with_token("old").get("/shares").status == 200
    publish(2, "new")
    eventually(lambda: server.with_token("new").get("/shares").status == 200)
    assert server.with_token("old").get("/shares").status == 401


def test_a_file_is_applied_on_the_second_look_that_finds_it_unchanged(provider):
    files = ConfigFiles.open(provider.path)
    assert not files.refresh()
    provider.save(host="half-written")
    assert not files.refresh()
    provider.save(host="whole")
    assert (files.refresh(), files.settings.host) == (False, "127.0.0.1")
    assert (files.refresh(), files.settings.host) == (True, "whole")


@pytest.mark.slow
def test_the_signing_key_rotates_under_running_readers(provider):
    old, new, token = "o" * 32, "n" * 32, provider.add("acme", 1)
    server = provider.serve(signingKeys=[old])
    caller = server.with_token(token)
    first = caller.query(maxFiles=1)
    provider.save(signingKeys=[new, old])
    assert "Applied new settings" in server.settled().log
    second = caller.query(maxFiles=1, pageToken=first.end["nextPageToken"])
    assert requests.get(first.files[0]["url"]).status_code == 200
    provider.save(signingKeys=[new])
    eventually(lambda: requests.get(first.files[0]["url"]).status_code == 403)
    assert requests.get(second.files[0]["url"]).status_code == 200


@pytest.mark.slow
def test_a_renewed_certificate_is_picked_up(provider):
    pem = provider.folder / "tls.pem"
    pem.write_bytes(_self_signed("127.0.0.1"))
    server = provider.serve(ssl={"certificateFile": "tls.pem", "certificateKeyFile": "tls.pem"})
    old = ssl.get_server_certificate(("127.0.0.1", server.port))
    pem.write_text("broken")
    assert "cannot load" in server.settled().log
    assert ssl.get_server_certificate(("127.0.0.1", server.port)) == old
    pem.write_bytes(_self_signed("127.0.0.1"))
    eventually(lambda: ssl.get_server_certificate(("127.0.0.1", server.port)) != old)


@pytest.mark.slow
def test_the_audit_log_says_who_got_what(provider):
    token = provider.add("acme", 1)
    server = provider.serve()
    files = server.with_token(token).changes(startingVersion=1).files
    requests.get(files[0]["url"], headers={"Range": "bytes=0-9"})
    server.with_token(token).query("s.d.x%0Ay")
    server.with_token("wrong").version()
    eventually(lambda: len(provider.audit()) == 4)

    keys = (
        "recipient",
        "action",
        "table",
        "firstVersion",
        "lastVersion",
        "files",
        "bytes",
        "outcome",
        "status",
    )
    assert [tuple(record[key] for key in keys) for record in provider.audit()] == [
        ("acme", "changes", "t", 1, 2, 2, sum(file["size"] for file in files), "ok", 200),
        ("acme", "download", "t", None, None, 1, 10, "ok", 206),
        ("acme", "query", "x\ny", None, None, None, None, "refused", 404),
        (None, "version", "t", None, None, None, None, "refused", 401),
    ]
    assert {record["address"] for record in provider.audit()} == {"127.0.0.1"}

    path = provider.folder / ".sharing-server/audit.jsonl"
    path.rename(path.with_suffix(".1"))
    eventually(lambda: server.version() and path.exists())


@pytest.mark.slow
def test_probes_and_metrics_name_no_table(provider):
    server = provider.serve(metricsPort=0, auditLog="-", allowAnonymous=True)
    server.query("other.d.t"), server.get("/made/up")
    origin = f"http://127.0.0.1:{server.port}"
    assert [requests.get(f"{origin}/{probe}").text for probe in ("healthz", "readyz")] == [
        "ok\n"
    ] * 2
    assert requests.get(f"{origin}/metrics").status_code == 404
    assert server.metric('sharing_requests_total{action="query",outcome="ok",status="200"}') == 1
    assert server.metric('sharing_requests_total{action="unknown"') == 2
    assert server.metric("sharing_files_total") == 4
    eventually(lambda: len(server.output.splitlines()) == 3)


@pytest.mark.slow
def test_stopping_lets_a_running_reply_finish(serve, tmp_path):
    log = Log(tmp_path / "big")
    log.commit(log.data("big", id=[os.urandom(30_000_000)]))
    server = serve({"t": log}, shutdownDelaySeconds=1)
    download = requests.get(server.query().files[0]["url"], stream=True)
    server.process.terminate()
    eventually(lambda: requests.get(f"http://127.0.0.1:{server.port}/readyz").status_code == 503)
    eventually(lambda: is_closed(server.port))
    assert download.content == (log.root / "big").read_bytes()
    assert server.wait() == 0


@pytest.mark.slow
def test_workers_share_keys_and_metrics_and_are_replaced(provider):
    token = provider.add("acme", 1)
    server = provider.serve("--workers", 2, metricsPort=0)
    caller = server.with_token(token)
    eventually(lambda: server.log.count("Serving") == 2)
    page = caller.query(maxFiles=1).end["nextPageToken"]

    provider.path.write_text("broken")
    for pid in re.findall(r"Started worker (\d+)", server.log):
        os.kill(int(pid), signal.SIGKILL)
    eventually(lambda: server.log.count("Serving") == 4)
    for _ in range(10):
        assert len(caller.query(maxFiles=1, pageToken=page).files) == 1
    eventually(lambda: server.metric("sharing_requests_total") >= 10)

    server.kill()
    eventually(lambda: is_closed(server.port))
