"""Starts each contender on loopback, and measures it from outside with curl and wrk."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import orjson
import yaml

from tests.support.minio import free_port
from tests.support.nginx import nginx_command
from tests.support.processes import eventually
from tests.support.servers import TOKEN, Caller, config_of, route

TOOLS = Path(__file__).parents[1] / "build/bench-tools/bin"
_AUTHORIZATION = f"Authorization: Bearer {TOKEN}"


class Contender:
    def __init__(self, command, port, env, log):
        self.origin = f"http://127.0.0.1:{port}"
        env = os.environ | env | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ALLOW_HTTP": "true"}
        with open(log, "a") as output:
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output)

        def is_listening():
            assert self.process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        eventually(is_listening, seconds=90)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self._pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def url(self, table, action):
        return f"{self.origin}/delta-sharing{route(table)}/{action}"

    def profile_url(self, table, folder):
        return Caller(f"{self.origin}/delta-sharing", TOKEN, folder).url(table)

    def query_command(self, table, capabilities="", encoding="identity", **body):
        headers = (
            "Content-Type: application/json",
            f"delta-sharing-capabilities: {capabilities}",
            f"Accept-Encoding: {encoding}",
        )
        return curl(
            self.url(table, "query"), *(f"-H{h}" for h in headers), "--data", json.dumps(body)
        )

    def query(self, table, **options):
        """Seconds to the last byte."""
        return timed(self.query_command(table, **options))[0]

    def files(self, table, **options):
        found = set()
        for line in subprocess.check_output(self.query_command(table, **options)).splitlines():
            if file := orjson.loads(line).get("file"):
                add = file.get("deltaSingleAction", {}).get("add", file)
                path = unquote(urlsplit(add.get("url") or add["path"]).path)
                found.add((path.rpartition(f"/{table}/")[2], add["size"]))
        return found

    def poll_rate(self, table, connections=64, seconds=3):
        command = [TOOLS / "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        said = subprocess.check_output(
            [*command, "-H", _AUTHORIZATION, self.url(table, "version")], text=True
        )
        assert "Non-2xx" not in said, said
        return float(re.search(r"Requests/sec:\s+(\S+)", said)[1])

    def memory(self):
        """The bytes that it and its workers cannot give back. Mapped files do not count."""
        texts = (Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        sizes = (re.findall(r"Rss(?:Anon|Shmem):\s+(\d+) kB", text) for text in texts)
        return 1024 * sum(int(size) for each in sizes for size in each)

    def peak_during(self, work):
        """The most memory that it had at any of a hundred looks a second."""
        with ThreadPoolExecutor(1) as pool:
            running, peak = pool.submit(work), 0
            while wait([running], timeout=0.01).not_done:
                peak = max(peak, self.memory())
            running.result()
        return max(peak, self.memory())

    def peak_bytes(self):
        """The kernel's own count, which includes mapped files."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024

    def processor_seconds(self, pid=None):
        text = Path(f"/proc/{pid or self.process.pid}/stat").read_text()
        fields = text.rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def all_processor_seconds(self):
        """With those of its children."""
        return sum(map(self.processor_seconds, self._pids()))

    def _pids(self):
        pid = self.process.pid
        with suppress(OSError):
            return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
        return [pid]


def curl(url, *options):
    return [
        TOOLS / "curl",
        "--silent",
        "--show-error",
        "--fail",
        "--noproxy",
        "*",
        "-H",
        _AUTHORIZATION,
        *options,
        url,
    ]


def timed(command):
    """Seconds to the last byte, and the bytes received."""
    said = subprocess.check_output(
        [*command, "-o", os.devnull, "-w", "%{time_total} %{size_download}"]
    )
    return tuple(map(float, said.split()))


def ours(folder, tables, env, workers=1, module="sharing_server", **settings):
    path, port = folder / "ours.yaml", free_port()
    settings = {"requestTimeoutSeconds": 0, "limits": {"requestsPerSecond": 10**6}} | settings
    path.write_text(yaml.safe_dump(config_of(tables, port=port, **settings)))
    return Contender(
        [sys.executable, "-m", module, "serve", "-c", path, "--workers", str(workers)],
        port,
        env,
        folder / "ours.log",
    )


def baselines(folder, env):
    port = free_port()
    return Contender(
        [sys.executable, "-m", "benchmarks.baselines", str(port)],
        port,
        env,
        folder / "baselines.log",
    )


def nginx(folder, root):
    port = free_port()
    site = f"sendfile on; server {{ listen 127.0.0.1:{port}; access_log off; root {root}; }}"
    return Contender(nginx_command(folder, site), port, {}, folder / "nginx.log")
