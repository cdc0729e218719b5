"""A real Keycloak on loopback, with one realm in memory. `make test-all` installs it."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import requests

from tests.support.minio import free_port
from tests.support.processes import eventually

_INSTALLED = Path(__file__).parents[2] / ".tools/keycloak"
_FLAGS = (
    "--optimized",
    "--import-realm",
    "--http-enabled=true",
    "--http-host=127.0.0.1",
    "--cache=local",  # No cluster, and so no search for its members.
    "--server-async-bootstrap=false",  # The port opens only once the realm is there.
)
# It lives for a minute, so a quick start counts for more than speed.
_JAVA_OPTIONS = "-Xms256m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"


class Keycloak:
    """Telemetry, metrics and the management port are off, as the build leaves them."""

    def __init__(self, folder, realm):
        """`realm` is what Keycloak would export of one."""
        self._port, self._log = free_port(), folder / "keycloak.log"
        self.origin = f"http://127.0.0.1:{self._port}"
        _make_home(folder, realm)
        env = {
            "PATH": os.environ["PATH"],
            "JAVA_OPTS": f"{_JAVA_OPTIONS} -Djdk.net.hosts.file={folder}/hosts",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/no-bus",
        }
        address = f"--http-port={self._port}", f"--hostname={self.origin}"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [folder / "bin/kc.sh", "start", *_FLAGS, *address],
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            eventually(lambda: self._serves(realm["realm"]), seconds=300)
        except BaseException:
            self.stop()
            raise

    def log_in(self, form, username, password):
        """Fills in the login form, and gives the page that Keycloak's redirect leads to."""
        assert form.url.startswith(self.origin), form.text
        for cookie in form.visitor.session.cookies:
            cookie.secure = False  # Browsers send such cookies to loopback, but requests does not.
        return form.submit(username=username, password=password)

    def stop(self):
        """Kills the script and the JVM that it started, which are a process group of their own."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _serves(self, realm):
        assert self._process.poll() is None, self._log.read_text()
        try:
            return requests.get(f"{self.origin}/realms/{realm}", timeout=60).ok
        except requests.ConnectionError:
            return False


def _make_home(folder, realm):
    """Keycloak reads and writes beside its script, so each run has a copy of that."""
    shutil.copytree(_INSTALLED / "bin", folder / "bin", ignore=shutil.ignore_patterns("client"))
    for name in ("conf", "lib", "providers", "themes"):
        (folder / name).symlink_to(_INSTALLED / name)
    (folder / "data/import").mkdir(parents=True)
    (folder / f"data/import/{realm['realm']}-realm.json").write_text(json.dumps(realm))
    # The JVM looks names up here, and asks no name server.
    (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
