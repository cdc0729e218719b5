"""Stands in front of our server to pass for a simpler one: parquet format only, and no waiting."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.support.servers import Caller


@contextmanager
def older_server(server):
    polls = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            path = self.path
            if "/version" in path:
                path = path.partition("?")[0]
                polls.append(time.monotonic())
            reply = requests.request(
                self.command,
                f"http://127.0.0.1:{server.port}{path}",
                headers={"Authorization": self.headers["Authorization"]},
                data=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            )
            self.send_response(reply.status_code)
            self.send_header("Delta-Table-Version", reply.headers.get("Delta-Table-Version"))
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        threading.Thread(target=front.serve_forever).start()
        try:
            endpoint = f"http://127.0.0.1:{front.server_port}/delta-sharing"
            yield Caller(endpoint, server.token, server.folder), polls
        finally:
            front.shutdown()
