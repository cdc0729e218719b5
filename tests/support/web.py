"""A small HTTP server on loopback, for stand-ins."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote


class StandIn:
    """A subclass's `answer(request)` gives a status, a body, and perhaps headers."""

    def __init__(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                self.raw_path, _, self.raw_query = self.path.partition("?")
                self.route, self.query = unquote(self.raw_path), dict(parse_qsl(self.raw_query))
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body, headers = (*answer(self), {})[:3]
                if not isinstance(body, bytes):
                    body, headers = (
                        json.dumps(body).encode(),
                        {"Content-Type": "application/json"} | headers,
                    )
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(256)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
