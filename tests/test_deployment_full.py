"""The files of deploy/ and the Dockerfile, as far as they can be run without a container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import delta_sharing
import pytest
import requests
import yaml

from tests.support.gateway import Bucket, entries_of, loaded
from tests.support.manual import PROJECT
from tests.support.minio import free_port
from tests.support.nginx import nginx_command
from tests.support.processes import eventually, run
from tests.support.rows import column, rows_of
from tests.support.servers import Caller, pages, route


def is_up(url):
    try:
        return requests.get(url).status_code < 500
    except requests.ConnectionError:
        return False


@pytest.fixture
def nginx(tmp_path):
    """Runs deploy/nginx.conf, with its addresses moved to loopback."""
    processes = []

    def nginx(port, replicas, admin_port=None):
        site = (
            (PROJECT / "deploy/nginx.conf")
            .read_text()
            .replace("listen 80;", f"listen 127.0.0.1:{port};")
        )
        site = site.replace("listen 8081", f"listen 127.0.0.1:{admin_port or free_port()}")
        for name, replica in zip(("one", "two"), replicas, strict=True):
            site = site.replace(f"{name}:8080", f"127.0.0.1:{replica.port}")
            admin = urlsplit(replica.admin.origin).port if admin_port else free_port()
            site = site.replace(f"{name}:8081", f"127.0.0.1:{admin}")
        processes.append(subprocess.Popen(nginx_command(tmp_path, site)))
        eventually(lambda: is_up(f"http://127.0.0.1:{port}/"))

    yield nginx
    for process in processes:
        process.terminate()
        process.wait()


def test_two_replicas_behind_nginx_under_a_prefix(provider, nginx):
    port = free_port()
    provider.log.commit(
        *(provider.log.data(f"a b+%/{id}", {"tenant": "1"}, id=[id]) for id in range(4))
    )
    provider.save(
        publicUrl=f"http://127.0.0.1:{port}/data",
        signingKeys="k" * 32,
        trustedProxies="127.0.0.1",
        auditLog="-",
    )
    token = provider.add("acme", 1)
    provider.recipient("add", "oauth", "--oauth", "--share", "s", "--property", "tenant=1")
    replicas = [provider.serve("--state-dir", name) for name in ("one", "two")]
    nginx(port, replicas)

    answers = pages(
        Caller(f"http://127.0.0.1:{port}/data/delta-sharing", token, provider.folder).query,
        maxFiles=1,
    )
    assert sorted(name for answer in answers for name in answer.names) == [
        "0",
        "1",
        "11",
        "12",
        "2",
        "3",
    ]
    # A request's audit line follows its last byte.
    eventually(lambda: [each.output.count('"action":"query"') for each in replicas] == [3, 3])
    for use_delta_format in (False, True):
        url = f"{provider.folder}/profiles/oauth.share#s.d.t"
        rows = rows_of(delta_sharing.load_as_pandas(url, use_delta_format=use_delta_format))
        assert column(rows) == [0, 1, 2, 3, 11, 12]
    caller = Caller(f"http://127.0.0.1:{port}/data/delta-sharing", token, provider.folder)
    assert column(Bucket(caller).rows()) == [0, 1, 2, 3, 11, 12]
    assert len(entries_of(Bucket(caller), loaded(caller)["metadata"]["snapshots"][-1])) == 6


def test_nginx_lets_through_all_that_the_server_takes(administered, nginx):
    server, acme = administered.serve_sales()
    port, admin_port = free_port(), free_port()
    nginx(port, [server, server], admin_port)
    public = f"http://127.0.0.1:{port}/data/delta-sharing{route('sales.eu.orders')}/query"
    admin = f"http://127.0.0.1:{admin_port}/api/v1/shares/sales"
    for method, url, token in (("POST", public, acme.token), ("PATCH", admin, server.admin.token)):
        headers, body = {"Authorization": f"Bearer {token}"}, "{}".ljust(4 << 20)
        assert requests.request(method, url, data=body, headers=headers).status_code == 200
        too_large = requests.request(method, url, data=f"{body} ", headers=headers)
        assert too_large.status_code == 413 and "4,194,304" in too_large.json()["message"]
        for length in (9000, 32_000):
            reply = requests.request(
                method, url, headers={"Authorization": f"Bearer {'a' * length}"}
            )
            assert reply.status_code == 401


def test_the_dockerfiles_commands(provider, tmp_path):
    port, image = free_port(), tmp_path / "image"

    def instruction(name):
        text = (PROJECT / "Dockerfile").read_text().replace("\\\n", " ")
        for path in ("/opt/", "/src", "/etc/sharing-server", "/var/lib/"):
            text = text.replace(path, f"{image}{path}")
        return re.findall(rf"^{name} (.*)", text.replace("8080", str(port)), re.MULTILINE)

    *sources, target = shlex.split(instruction("COPY")[0])
    Path(target).mkdir(parents=True)
    for source in sources:
        shutil.copy(PROJECT / source, target)
    source, target = shlex.split(instruction("COPY")[1])
    shutil.copytree(PROJECT / source, target)
    path = f"{image}/opt/venv/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path}
    subprocess.run(instruction("RUN")[0], shell=True, check=True, env=env | {"PIP_COMPILE": "0"})

    subprocess.run([image / "opt/venv/bin/python", "-c", "import psycopg, deltalake"], check=True)

    token = provider.add("acme", 1)
    shutil.copytree(provider.folder / "recipients", image / "etc/sharing-server/recipients")
    shutil.copy(provider.path, image / "etc/sharing-server")
    health = json.loads(instruction("HEALTHCHECK")[0].partition("CMD")[2])
    command = json.loads(instruction("ENTRYPOINT")[0]) + json.loads(instruction("CMD")[0])
    assert subprocess.run(health, env=env, capture_output=True).returncode != 0
    with subprocess.Popen(command, env=env) as server:
        try:
            eventually(lambda: subprocess.run(health, env=env, capture_output=True).returncode == 0)
            caller = Caller(f"http://127.0.0.1:{port}/delta-sharing", token, tmp_path)
            assert column(caller.rows()) == [11, 12]
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_example_configs_are_valid(tmp_path):
    manifests = yaml.safe_load_all((PROJECT / "deploy/kubernetes.yaml").read_text())
    (tmp_path / "k8s.yaml").write_text(next(manifests)["data"]["config.yaml"])
    for config in (tmp_path / "k8s.yaml", PROJECT / "deploy/config/config.yaml"):
        env = {"SIGNING_KEY": "k" * 32, "DATABASE_URL": "postgresql://127.0.0.1:9/unused"}
        checked = run("check", "--offline", "-c", config, folder=tmp_path, env=env)
        assert checked.status == 0, checked.log
