"""A real S3 server, which verifies signatures. `make test-all` installs it."""

import os
import random
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import botocore.session
import requests

from tests.support.processes import eventually

KEY, SECRET = "test-key", "test-secret"
_PROGRAM = Path(__file__).parents[2] / ".tools/bin/minio"


def free_port():
    """The next is free too. Both are below the ports that connections take by themselves."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000, 2)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port


class Minio:
    def __init__(self, folder):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{self._address}"
        self.start()
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        self.client.create_bucket(Bucket="lake")

    @property
    def env(self):
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_REGION": "us-east-1"}

    @property
    def deltalake_options(self):
        return self.env | {"AWS_ALLOW_HTTP": "true"}

    @property
    def iceberg_options(self):
        keys = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
        return keys | {"s3.endpoint": self.endpoint, "s3.region": "us-east-1"}

    def upload(self, folder, prefix):
        for file in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
            key = f"{prefix}/{file.relative_to(folder)}"
            self.client.put_object(Bucket="lake", Key=key, Body=file.read_bytes())
        return f"s3://lake/{prefix}"

    def start(self):
        env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(self._folder)}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        env["MINIO_DOMAIN"] = "store.test"  # For requests that name the bucket in the host.
        self._process = subprocess.Popen(
            [_PROGRAM, "server", "--quiet", "--address", self._address, self._folder / "data"],
            env={"PATH": os.environ["PATH"], **env},
            stdout=subprocess.DEVNULL,
        )
        eventually(self._is_ready, seconds=60)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, "MinIO stopped"
        try:
            return requests.get(f"{self.endpoint}/minio/health/cluster", timeout=5).ok
        except requests.ConnectionError:
            return False
