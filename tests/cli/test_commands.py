"""demo, serve and check, as an operator runs them."""

import json
import shutil
import ssl
import subprocess
import sys

import delta_sharing
import pytest
import requests
import yaml
from cryptography.hazmat.primitives import serialization

from sharing_server.api.tls import _self_signed
from tests.support.logs import Log, field, metadata, protocol
from tests.support.manual import PROJECT
from tests.support.processes import eventually, run
from tests.support.rows import column, deltalake_rows, rows_of
from tests.support.servers import TOKEN, config_of


@pytest.fixture
def lake(tmp_path):
    Log(tmp_path / "lake/orders").append(1, 2)
    Log(tmp_path / "lake/old stock").append(3)
    return tmp_path / "lake"


def read(profile, table, **options):
    return rows_of(delta_sharing.load_as_pandas(f"{profile}#{table}", **options))


@pytest.mark.slow
def test_the_demo_prints_python_that_runs(start, tmp_path):
    demo = start("demo", "--port", 0)
    eventually(lambda: "load_table_changes" in demo.output)
    lines = [
        line
        for line in demo.output.splitlines()
        if line.startswith(("import", "profile", "delta_"))
    ]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)

    profile = tmp_path / "profiles/demo.share"
    assert profile.stat().st_mode & 0o777 == 0o600
    for table, count in (("sales", 63), ("customers", 11)):
        rows = read(profile, f"demo.shop.{table}")
        assert len(rows) == count
        assert rows == deltalake_rows(tmp_path / ".sharing-server/demo" / table)

    acme = demo.with_token((tmp_path / ".sharing-server/demo/acme-token").read_text().strip())
    counted = sum(row["orders"] for row in acme.rows("partners.shop.bestsellers"))
    assert 0 < counted <= len(acme.rows("partners.shop.orders"))

    shutil.copy(PROJECT / "config.yaml", tmp_path)
    checked = run("check", folder=tmp_path)
    assert checked.status == 0, checked.output + checked.log


def test_serving_paths_keeps_its_token_and_can_save_its_config(start, lake, tmp_path):
    profile = tmp_path / ".sharing-server/default.share"
    first = start("serve", "lake/", "--port", 0, "--save-config", "saved.yaml")
    eventually(lambda: "load_as_pandas" in first.output)
    assert "on 127.0.0.1 port" in first.log
    assert column(read(profile, "share.default.old_stock")) == [3]
    token = json.loads(profile.read_text())["bearerToken"]
    assert token not in (tmp_path / "saved.yaml").read_text() + first.output + first.log

    for arguments in (["-c", "saved.yaml"], [lake / "orders", "--port", 0]):
        again = start("serve", *arguments).with_token(token)
        assert column(again.rows("share.default.orders", version=1)) == [1, 2]
    closed = start("serve", "lake", "--port", 0, "--no-history").with_token(token)
    assert "not shared" in closed.query("share.default.orders", version=1).refusal()


def test_the_reference_servers_command_line_works(start, lake, tmp_path):
    (tmp_path / "c.yml").write_text(yaml.safe_dump(config_of({"t": "lake/orders"})))
    assert start("--", "--config", "c.yml").version().version == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve"], "either --config FILE or the paths"),
        (["serve", "lake", "nowhere"], "no Delta table"),
        (["serve", "-c", "absent.yaml"], "absent.yaml: No such file"),
        (["serve", "lake", "--public-url", "example.com"], "must be a URL like"),
        (["serve", "lake", "--save-config", "lake/orders/1.parquet"], "exists already"),
    ],
)
def test_mistakes_are_explained(lake, tmp_path, arguments, message):
    command = run(*arguments, folder=tmp_path)
    assert command.status != 0
    assert message in command.log
    assert "Traceback" not in command.log


def test_a_port_in_use_is_explained(serve, lake, tmp_path):
    command = run("serve", "lake", "--port", serve({}).port, folder=tmp_path)
    assert "already in use" in command.log


def test_tls_with_an_encrypted_key(serve, lake, tmp_path):
    pem = _self_signed("127.0.0.1")
    key = serialization.load_pem_private_key(pem, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"pass word"),
    )
    certificate = tmp_path / "cert.pem"
    certificate.write_bytes(pem[pem.index(b"-----BEGIN CERT") :])
    (tmp_path / "key.pem").write_bytes(key)
    (tmp_path / "password").write_text("pass word\n")
    files = {
        "certificateFile": "cert.pem",
        "certificateKeyFile": "key.pem",
        "certificatePasswordFile": "password",
    }

    for tls in (files, {"selfSigned": True}):
        server = serve({"t": lake / "orders"}, ssl=tls)
        if tls is not files:
            certificate.write_text(ssl.get_server_certificate(("127.0.0.1", server.port)))
        reply = requests.post(
            f"https://127.0.0.1:{server.port}/delta-sharing/shares/s/schemas/d/tables/t/query",
            headers={"Authorization": f"Bearer {TOKEN}"},
            verify=str(certificate),
        )
        assert f'"url":"https://127.0.0.1:{server.port}/' in reply.text


def test_check_reports_on_every_table(lake, tmp_path):
    tables = {
        "plain": lake / "orders",
        "modern": Log(lake / "m", protocol("timestampNtz"), metadata(field("t", "timestamp_ntz"))),
        "absent": lake / "absent",
        "vacuumed": lake / "old stock",
    }
    (lake / "old stock/1.parquet").unlink()
    config = config_of(tables, publicUrl="http://10.0.0.5")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    assert run("check", "--offline", folder=tmp_path).status == 0
    assert 'no recipient "nobody"' in run("check", "--as", "nobody", folder=tmp_path).log
    checked = run("check", "--as", "default", folder=tmp_path)
    assert checked.status == 1
    for expected in (
        "ok   s.d.plain: version 1, 1 files",
        "Readable by Spark, Python, parquet-format clients, Iceberg readers, Delta",
        "Not by parquet-format clients: This table uses timestampNtz.",
        "FAIL s.d.absent: There is no Delta table",
        "1.parquet gave 404",
        "private address 10.0.0.5",
    ):
        assert expected in checked.output
    assert [path.name for path in (tmp_path / ".sharing-server").iterdir()] == ["index"]


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"pydantic", "asyncio"}),
        (["recipient", "list"], {"pyarrow", "aiohttp", "sqlalchemy", "sqlglot", "botocore"}),
    ],
)
def test_a_command_imports_only_what_it_needs(provider, arguments, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "sharing_server", *arguments]
    done = subprocess.run(command, cwd=provider.folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & unneeded
