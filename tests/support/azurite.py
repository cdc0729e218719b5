"""Microsoft's emulator of Azure Storage, which verifies signatures. `make test-all` installs it."""

import os
import socket
import subprocess
from base64 import b64encode
from pathlib import Path

from azure.storage.blob import BlobServiceClient

from tests.support.minio import free_port
from tests.support.processes import eventually

ACCOUNT, ACCOUNT_KEY = "account", b64encode(b"a key for tests" * 4).decode()
CONTAINER = f"lake@{ACCOUNT}.dfs.core.windows.net"
_PROGRAM = Path(__file__).parents[2] / ".tools/azurite/node_modules/.bin/azurite-blob"


class Azurite:
    def __init__(self, folder, certificate=None):
        """With a certificate, it also takes bearer tokens and gives user delegation keys."""
        port = free_port()
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{port}/{ACCOUNT}"
        flags = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
        if certificate:
            flags += ["--oauth", "basic", "--cert", certificate, "--key", certificate]
        self._process = subprocess.Popen(
            [_PROGRAM, "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags],
            env={"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"},
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        eventually(lambda: self._is_listening(port), seconds=60)
        credential = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
        verify = str(certificate) if certificate else True
        service = BlobServiceClient(self.endpoint, credential, connection_verify=verify)
        self.container = service.create_container("lake")

    @property
    def env(self):
        """For deltalake. Should it pass over the endpoint, the proxy keeps it on this machine."""
        account = {"AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT, "AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY}
        return account | {
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
            "HTTPS_PROXY": "http://127.0.0.1:9",
        }

    def entry(self, prefix=f"abfss://{CONTAINER}", **more):
        options = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
        return {"prefix": prefix, "endpoint": self.endpoint, "options": options, **more}

    def upload(self, folder, prefix):
        for file in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
            self.container.upload_blob(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"abfss://{CONTAINER}/{prefix}"

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_listening(self, port):
        assert self._process.poll() is None, "Azurite stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0
