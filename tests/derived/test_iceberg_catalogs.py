"""The settings of an Iceberg catalog, its REST kind, and what stays secret."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError
from tests.support.iceberg_sources import IcebergLake, in_catalog
from tests.support.processes import run
from tests.support.rows import column
from tests.support.servers import config_of

SECRET = "hush-hush/1234"
REST = {"type": "rest", "uri": "http://127.0.0.1:9"}


@pytest.mark.parametrize(
    ("catalog", "table", "said"),
    [
        ({}, in_catalog(), "either url, for Unity Catalog, or iceberg"),
        ({"iceberg": REST, "url": "http://127.0.0.1:9"}, in_catalog(), "either url"),
        ({"iceberg": REST, "token": "x"}, in_catalog(), "goes under iceberg"),
        ({"iceberg": {"warehouse": "w"}}, in_catalog(), "iceberg needs a type"),
        ({"iceberg": REST | {"token": [SECRET]}}, in_catalog(), "token: must be a text"),
        ({"iceberg": REST | {"token": "${env:NOT_SET}"}}, in_catalog(), "NOT_SET is not set"),
        ({"iceberg": REST}, {"location": "catalog://ice/t"}, "catalog://NAME/namespace.table"),
        ({"url": "http://127.0.0.1:9"}, in_catalog(), "catalog://NAME/catalog.schema.table"),
        ({"iceberg": REST}, in_catalog(format="parquet"), "is for a folder"),
        ({"iceberg": REST}, in_catalog(accessModes="dir"), "accessModes: dir"),
    ],
)
def test_mistakes_in_the_config_are_named(catalog, table, said, tmp_path):
    config = config_of({"t": table}, catalogs=[{"name": "ice", **catalog}])
    with pytest.raises(ConfigError, match=said) as refusal:
        Settings.from_values(config, tmp_path)
    assert SECRET not in str(refusal.value)


def test_properties_reach_pyiceberg_as_it_wants_them_and_nothing_else(tmp_path):
    (tmp_path / "password").write_text(f"{SECRET}\n")
    given = {"rest.sigv4-enabled": False, "ssl": {"cabundle": False}, "prefix": "", "size": 5}
    given |= {"auth": {"type": "basic", "basic": {"password": "${file:password}"}}}
    given |= {"uri": "postgresql://user:p%40ssword@127.0.0.1:9/db"}
    settings = Settings.from_values(
        config_of({}, catalogs=[{"name": "i", "iceberg": given}]), tmp_path
    )
    (catalog,) = settings.catalogs
    assert catalog.iceberg_properties == given | {
        "rest.sigv4-enabled": "false",
        "size": "5",
        "auth": {"type": "basic", "basic": {"password": SECRET}},
    }
    assert SECRET not in repr(settings) + json.dumps(settings.as_values())
    said = catalog.without_secrets(f"no {given['uri']}, p@ssword or {SECRET}")
    assert said == "no postgresql://user:***@127.0.0.1:9/db, *** or ***"


class RestCatalog(BaseHTTPRequestHandler):
    """Answers for an `IcebergLake`. Its errors repeat the caller's token, as careless ones do."""

    def do_GET(self):
        lake, status, route = self.server.lake, self.server.status, self.path.partition("?")[0]
        token = self.headers["Authorization"]
        if route.endswith("/config"):
            status, reply = 200, {"defaults": {}, "overrides": {}}
        elif status != 200 or token != f"Bearer {SECRET}":
            reply = {"error": {"message": f"not {token[7:]}", "type": "Failure", "code": status}}
        elif route.endswith("/tables"):
            reply = {"identifiers": [{"namespace": ["db"], "name": "t"}]}
        else:
            place = lake.catalog.load_table("db.t").metadata_location
            reply = {"metadata-location": place, "metadata": json.loads(Path(place).read_text())}
            reply["config"] = {"s3.access-key-id": "of no use for a local folder"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def rest(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), RestCatalog) as catalog:
        catalog.lake, catalog.status = IcebergLake(tmp_path / "ice"), 200
        uri = f"http://127.0.0.1:{catalog.server_port}"
        catalog.settings = catalog.lake.discovering()
        catalog.settings["catalogs"][0]["iceberg"] = {"uri": uri, "token": SECRET}
        threading.Thread(target=catalog.serve_forever, daemon=True).start()
        yield catalog
        catalog.shutdown()


@pytest.mark.slow
def test_a_rest_catalog_is_asked_each_time_and_its_errors_keep_secrets(rest, serve, tmp_path):
    table = rest.lake.create(pa.table({"id": [1]}))
    server = serve({}, **rest.settings)
    assert column(server.rows()) == [1]
    table.append(pa.table({"id": [2]}))
    assert column(server.rows()) == [1, 2]
    said = ""
    for rest.status, expected in ((403, 400), (500, 503)):
        said += server.query().refusal(expected)
        checked = run("check", "-c", "config-0.yaml", folder=tmp_path)
        assert "not ***" in checked.output
        said += checked.output + checked.log
    rest.status = 200
    assert column(server.rows()) == [1, 2]
    assert SECRET not in said + server.settled().log + repr(server.audit())
    rest.settings["catalogs"][0]["allowedLocations"] = []
    closed = serve({"t": in_catalog()}, catalogs=rest.settings["catalogs"])
    assert "allowedLocations" in closed.query().refusal()


def without_pyiceberg():
    for name in [name for name in sys.modules if "iceberg_client" in name or "pyiceberg" in name]:
        del sys.modules[name]
    sys.modules["pyiceberg"] = None


@pytest.mark.slow
def test_without_the_extra_the_remedy_is_named(tmp_path):
    config = config_of({"t": in_catalog()}, catalogs=[{"name": "ice", "iceberg": REST}])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    checked = run("check", folder=tmp_path, prepare=without_pyiceberg)
    assert "pip install 'sharing-server[iceberg]'" in checked.output
