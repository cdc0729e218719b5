"""Unity Catalog: the real server if UNITY_CLASSPATH has its jars, or else a stand-in."""

import json
import os
import shutil
import subprocess
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl
from uuid import uuid4

import requests

from tests.support.logs import CHANGE_FEED, EPOCH_MS, Log, metadata
from tests.support.minio import free_port
from tests.support.processes import eventually
from tests.support.web import StandIn

API = "/api/2.1/unity-catalog"


def start_catalog(folder, s3_keys=None):
    kind = RealCatalog if os.getenv("UNITY_CLASSPATH") else CatalogStandIn
    return kind(folder, s3_keys)


class Catalog:
    """Has the catalog `main`, whose managed tables are in `root`."""

    def call(self, method, route, **body):
        reply = requests.request(method, self.url + API + route, json=body or None, timeout=60)
        assert reply.ok, reply.text
        return reply

    def settings(self, **more):
        return [{"name": "uc", "url": self.url, "allowedLocations": [str(self.root)], **more}]

    def new_schema(self):
        self.call("POST", "/schemas", catalog_name="main", name=(name := f"s{uuid4().hex}"))
        return name

    def register(self, schema, name, location, format="DELTA", type="EXTERNAL"):
        where = {"catalog_name": "main", "schema_name": schema, "storage_location": location}
        kind = {"table_type": type, "data_source_format": format, "columns": []}
        self.call("POST", "/tables", name=name, **where, **kind)
        return f"catalog://uc/main.{schema}.{name}"


class ManagedLog(Log):
    """Commits through the catalog, and publishes only when told to."""

    def __init__(self, catalog, schema, name="t"):
        self._catalog, self._staged = catalog, {}
        self._route = (base := f"/delta/v1/catalogs/main/schemas/{schema}") + f"/tables/{name}"
        self.location = f"catalog://uc/main.{schema}.{name}"
        staging = catalog.call("POST", f"{base}/staging-tables", name=name).json()
        self._id, wanted = staging["table-id"], staging["required-protocol"]
        settings = staging["required-properties"] | {"io.unitycatalog.tableId": self._id}
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        protocol["readerFeatures"] = wanted["reader-features"]
        protocol["writerFeatures"] = [*wanted["writer-features"], "changeDataFeed"]
        about = metadata(configuration=settings | CHANGE_FEED, id=str(uuid4()))
        super().__init__(staging["location"].removeprefix("file://"), {"protocol": protocol}, about)
        table = {"table-type": "MANAGED", "last-commit-timestamp-ms": EPOCH_MS}
        table |= {"columns": json.loads(about["metaData"]["schemaString"]), "protocol": wanted}
        catalog.call(
            "POST",
            f"{base}/tables",
            name=name,
            location=staging["location"],
            properties=settings,
            **table,
        )

    def __str__(self):
        return self.location

    def commit(self, *actions):
        if self.version < 0:
            super().commit(self._info(), *actions)
            return
        file, time = self.stage(*actions), self._info()["commitInfo"]["inCommitTimestamp"]
        self.version += 1
        commit = {"version": self.version, "timestamp": time, "file-name": file.name}
        commit |= {"file-size": file.stat().st_size, "file-modification-timestamp": time}
        self._update({"action": "add-commit", "commit": commit})
        self._staged[self.version] = file

    def stage(self, *actions):
        """Writes the next commit, which the catalog knows nothing of."""
        file = self.root / f"_delta_log/_staged_commits/{self.version + 1:020}.{uuid4()}.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(json.dumps(action) + "\n" for action in (self._info(), *actions)))
        return file

    def publish(self):
        for version in sorted(self._staged):
            shutil.copy(file := self._staged.pop(version), self.path(version))
            file.unlink()
        published = {"latest-published-version": self.version}
        self._update({"action": "set-latest-backfilled-version", **published})

    def drop(self):
        self._catalog.call("DELETE", f"/tables/{self.location.rpartition('/')[2]}")

    def _info(self):
        time = EPOCH_MS + 60_000 * (self.version + 1)
        return {"commitInfo": {"inCommitTimestamp": time, "txnId": str(uuid4())}}

    def _update(self, update):
        mine = {"type": "assert-table-uuid", "uuid": self._id}
        self._catalog.call("POST", self._route, requirements=[mine], updates=[update])


class RealCatalog(Catalog):
    def __init__(self, folder, s3_keys=None):
        self.root, port = Path(folder) / "managed", free_port()
        self.url = f"http://127.0.0.1:{port}"
        server = ["server.env=dev", "server.authorization=disable"]
        if s3_keys:
            values = ("s3://lake", "us-east-1", *s3_keys)
            keys = ("bucketPath", "region", "accessKey", "secretKey", "sessionToken")
            server += [f"s3.{key}.0={value}" for key, value in zip(keys, values, strict=True)]
        (conf := Path(folder) / "etc/conf").mkdir(parents=True)
        (conf / "server.properties").write_text("\n".join(server))
        (conf / "hibernate.properties").write_text(
            "hibernate.connection.driver_class=org.h2.Driver\nhibernate.hbm2ddl.auto=update\n"
            "hibernate.connection.url=jdbc:h2:mem:uc;DB_CLOSE_DELAY=-1\n"
        )
        java = ["java", "-XX:TieredStopAtLevel=1", "-cp", os.environ["UNITY_CLASSPATH"]]
        self._process = subprocess.Popen(
            [*java, "io.unitycatalog.server.UnityCatalogServer", "--port", str(port)],
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        eventually(self._is_ready, seconds=90)
        self.call("POST", "/catalogs", name="main", storage_root=self.root.as_uri())

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, "Unity Catalog stopped"
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}{API}/catalogs", timeout=30).ok


class CatalogStandIn(Catalog, StandIn):
    """Answers as Unity Catalog 0.6 does, with the same tests run against both."""

    def __init__(self, folder, s3_keys=None):
        super().__init__()
        self.root, self._tables = Path(folder) / "managed", {}
        self.fault, self.token, self.leases, self.requests = None, None, 0, 0
        self.client, self.tokens_issued, self.token_seconds = None, 0, 3600
        names = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
        self.lease = {"config": dict(zip(names, s3_keys or (), strict=False))}

    def answer(self, request):
        self.requests += 1
        if request.route == "/oidc/v1/token":
            return self._issue_token(request)
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {}
        if self.fault:
            return self.fault
        route = request.route.removeprefix(API).removeprefix("/delta/v1/catalogs/main")
        try:
            body = json.loads(request.body or "{}")
            return 200, self._act(request.command, route.split("/")[1:], request.query, body)
        except KeyError:
            return 404, {"error": {"type": "NoSuchTableException", "code": 404}}

    def _issue_token(self, request):
        form = {"grant_type": "client_credentials", "scope": "all-apis"}
        basic = f"Basic {b64encode(self.client.encode()).decode()}"
        if (request.headers["Authorization"], dict(parse_qsl(request.body.decode()))) != (
            basic,
            form,
        ):
            return 401, {"error": "invalid_client"}
        self.token, self.tokens_issued = uuid4().hex, self.tokens_issued + 1
        return 200, {"access_token": self.token, "expires_in": self.token_seconds}

    def _act(self, method, route, query, body):
        match method, *route:
            case "POST", "tables":
                about = {"table-uuid": str(uuid4()), "location": body["storage_location"]}
                table = {"metadata": about, "commits": [], "format": body["data_source_format"]}
                if body["table_type"] == "MANAGED":
                    table["latest-table-version"] = 0
                self._tables[body["schema_name"], body["name"]] = table
            case "POST", _, schema, "staging-tables":
                features = [
                    "catalogManaged",
                    "deletionVectors",
                    "v2Checkpoint",
                    "vacuumProtocolCheck",
                ]
                return {
                    "table-id": (id := str(uuid4())),
                    "location": (self.root / id).as_uri(),
                    "required-properties": {"delta.enableInCommitTimestamps": "true"},
                    "required-protocol": {
                        "reader-features": features,
                        "writer-features": [*features, "inCommitTimestamp"],
                    },
                }
            case "POST", _, schema, "tables":
                about = {"table-uuid": body["location"][-36:], "location": body["location"]}
                table = {"metadata": about, "commits": [], "latest-table-version": 0}
                self._tables[schema, body["name"]] = table
            case "POST", _, schema, "tables", name:
                table, commit = self._tables[schema, name], body["updates"][0].get("commit")
                table["commits"] = [commit, *table["commits"]] if commit else []
                table["latest-table-version"] += bool(commit)
            case "GET", _, schema, "tables", name:
                return self._tables[schema, name]
            case "GET", _, schema, "tables", name, "credentials":
                self.leases += 1
                place = self._tables[schema, name]["metadata"]["location"]
                lease = {"config": {}} if place.startswith("file:") else self.lease
                return {
                    "storage-credentials": [{"prefix": place, "expiration-time-ms": None} | lease]
                }
            case "GET", "tables":
                return self._page(query["schema_name"], query.get("page_token", ""))
            case "DELETE", "tables", name:
                del self._tables[tuple(name.split(".")[1:])]
        return {}

    def _page(self, schema, after):
        """Of one table, so that every listing is paged."""
        for (owner, name), table in sorted(self._tables.items()):
            if owner == schema and name > after:
                listed = {"name": name, "storage_location": table["metadata"]["location"]}
                listed["data_source_format"] = table.get("format", "DELTA")
                return {"tables": [listed], "next_page_token": name}
        return {"tables": [], "next_page_token": None}
