"""A provider with files of several MB, and ways to see what is billed and what is received."""

import random
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from tests.support.servers import config_of

ROWS_PER_FILE, ROW_BYTES = 3000, 1000


class Metered:
    """Shares s.d.t whole, and s.d.mine by tenant, with acme. Each commit is a file."""

    def __init__(self, administered, commits=4, **settings):
        self.provider, self.root = administered, administered.folder / "lake/big"
        for _ in range(commits):
            self.append()
        mine = {"location": self.root, "rowFilter": "tenant = ${recipient.tenant}"}
        tables = {"t": self.root, "mine": mine | {"hideColumns": ["secret"]}}
        keys = {"shares": config_of(tables)["shares"], "rewriteLocation": "copies"}
        administered.save(**keys, signingKeys="k" * 32, **settings)
        token = administered.add("acme", "t1")
        for other in "23":
            administered.add(f"other{other}", f"t{other}")
        self.server = administered.serve()
        self.admin, self.acme, self._billed = self.server.admin, self.server.with_token(token), 0

    def append(self):
        noise = [random.randbytes(ROW_BYTES) for _ in range(ROWS_PER_FILE)]
        ids = range(ROWS_PER_FILE)
        rows = {"id": ids, "tenant": [f"t{id % 10}" for id in ids], "secret": ids, "noise": noise}
        write_deltalake(self.root, pa.table(rows), mode="append")

    def size(self, version=None):
        """Of a version's files, as another reader has it."""
        files = pa.table(DeltaTable(self.root, version).get_add_actions())
        return sum(files["size_bytes"].to_pylist())

    def billed(self, *replicas):
        """What has been billed since the last call."""
        for server in (*replicas, self.server):
            items = server.settled().admin.items("/usage", recipient="acme")
        total = sum(item["dataBytes"] for item in items)
        total, self._billed = total - self._billed, total
        return total


@contextmanager
def begun(url, headers=None):
    """Begins a download, takes its first bytes, and hangs up at the end of the block."""
    parts = urlsplit(url)
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((parts.hostname, parts.port))
        lines = [
            f"{key}: {value}" for key, value in {"Host": parts.netloc, **(headers or {})}.items()
        ]
        request = [f"GET {parts.path}?{parts.query} HTTP/1.1", *lines, "", ""]
        connection.sendall("\r\n".join(request).encode())
        with connection.makefile("rb") as reply:
            assert reply.read(300_000).startswith(b"HTTP/1.1 200")
        yield
