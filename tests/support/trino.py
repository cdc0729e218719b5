"""A real Trino of one process, on loopback. `make test-all` installs it."""

import os
import re
import subprocess
import time
from pathlib import Path

import requests

from tests.support.minio import free_port
from tests.support.processes import eventually

_TOOLS = Path(__file__).parents[2] / ".tools/engines"
_HOME = _TOOLS / "opt/trino-server"
_JAVA_OPTIONS = (
    *("-Xmx1g", "-XX:+UseG1GC", "-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"),
    *("-Djdk.attach.allowAttachSelf=true", "-Duser.timezone=UTC", "-Dfile.encoding=UTF-8"),
    *("-Dcom.sun.management.jmxremote.host=127.0.0.1", "-Djava.rmi.server.hostname=127.0.0.1"),
)
_NO_NODE = re.compile("No (worker )?nodes available|server is still initializing")


class QueryFailed(Exception):
    pass


class Trino:
    def __init__(self, folder, catalogs):
        """`catalogs` has the text of each catalog's file, by its name."""
        port = free_port()
        self._url, self._log = f"http://127.0.0.1:{port}", folder / "log"
        for name in ("etc/catalog", "plugin"):
            (folder / name).mkdir(parents=True)
        for name in ("iceberg", "delta-lake"):
            (folder / "plugin" / name).symlink_to(_HOME / "plugin" / name)
        for name, text in catalogs.items():
            (folder / f"etc/catalog/{name}.properties").write_text(text)
        settings = {
            "node.environment": "test",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "discovery.uri": self._url,
            "plugin.dir": folder / "plugin",
            "web-ui.enabled": "false",
            "task.concurrency": 1,
        }
        (folder / "etc/config.properties").write_text(
            "".join(f"{key}={value}\n" for key, value in settings.items())
        )
        command = [_TOOLS / "bin/java", *_JAVA_OPTIONS, "-cp", f"{_HOME}/lib/*"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, "-Dconfig=etc/config.properties", "io.trino.server.TrinoServer"],
                cwd=folder,
                # The tests' environment keeps cloud SDKs from probing for a metadata service.
                env=os.environ | {"HOME": str(folder), "LC_ALL": "C.UTF-8"},
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def wait_until_ready(self):
        eventually(self._has_started, seconds=180)

    def rows(self, statement):
        """Runs a statement, and gives its rows as dicts of JSON values.

        A Trino that has started still takes some seconds to find its own node, for each catalog.
        """
        deadline = time.monotonic() + 120
        while True:
            try:
                return self._rows(statement)
            except QueryFailed as failure:
                if not _NO_NODE.search(str(failure)) or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _rows(self, statement):
        headers, rows = {"X-Trino-User": "test", "X-Trino-Time-Zone": "UTC"}, []
        reply = requests.post(f"{self._url}/v1/statement", statement.encode(), headers=headers)
        while True:
            reply.raise_for_status()
            if error := (page := reply.json()).get("error"):
                raise QueryFailed(_causes(error["failureInfo"]))
            names = [column["name"] for column in page.get("columns", ())]
            rows += [dict(zip(names, row, strict=True)) for row in page.get("data", ())]
            if "nextUri" not in page:
                return rows
            reply = requests.get(page["nextUri"], headers=headers)

    def _has_started(self):
        assert self._process.poll() is None, self._log.read_text()[-4000:]
        time.sleep(0.2)
        return "SERVER STARTED" in self._log.read_text()


def _causes(failure):
    text = f"{failure['type']}: {failure.get('message')} at {failure['stack'][:2]}"
    return f"{text}\n{_causes(failure['cause'])}" if "cause" in failure else text
