"""A real PostgreSQL on loopback. `make test-all` installs it."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.minio import free_port
from tests.support.processes import eventually

_TOOLS = (Path(__file__).parents[2] / ".tools/postgresql").resolve()


class Postgres:
    def __init__(self):
        self._folder, self.port = (
            Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp")),
            free_port(),
        )
        self._numbers, self._user = itertools.count(), {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._user = {"user": "nobody", "group": 65534, "extra_groups": []}
            shutil.chown(self._folder, "nobody")
        self._data = self._folder / "data"
        command = [_TOOLS / "bin/initdb", "-D", self._data, "-U", "sharing", "-A", "trust"]
        options = ["-E", "UTF8", "--locale-provider=icu", "--icu-locale=en-US", "--locale=C"]
        subprocess.run(
            [*command, *options, "--no-sync"], check=True, capture_output=True, **self._run
        )
        self.start()

    @property
    def _run(self):
        return {"cwd": self._folder, **self._user}

    def new_database(self):
        """Gives its URL."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, name):
        return f"postgresql://sharing@127.0.0.1:{self.port}/{name}"

    def tool(self, name, *arguments):
        subprocess.run([_TOOLS / "bin" / name, *map(str, arguments)], check=True)

    def start(self):
        command = [_TOOLS / "bin/postgres", "-D", self._data, "-p", str(self.port)]
        options = ["-h", "127.0.0.1", "-k", "", "-F"]
        self._process = subprocess.Popen(
            [*command, *options], stderr=subprocess.DEVNULL, **self._run
        )
        eventually(self._is_ready, seconds=60)

    def stop(self):
        """At once, so that it has to recover as after a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _is_ready(self):
        assert self._process.poll() is None, "PostgreSQL stopped"
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True
