"""Sends a request with none of the tidying that a client library does."""

import re
from http.client import HTTPConnection
from urllib.parse import quote, urlencode

MOST_SECONDS = 30


def raw_reply(port, method, path, headers, body):
    connection = HTTPConnection("127.0.0.1", port, timeout=MOST_SECONDS)
    connection.connect()
    lines = [f"{method} {path} HTTP/1.1", f"Content-Length: {len(body)}"]
    lines += (
        re.sub("[\r\n]", " ", f"{name}: {value}")
        for name, value in {"Host": "here", **headers}.items()
    )
    connection.sock.sendall("\r\n".join([*lines, "", ""]).encode(errors="surrogatepass") + body)
    reply = connection.response_class(connection.sock, method=method)
    reply.begin()
    reply.body = reply.read()
    connection.close()
    assert "forged" not in reply.headers
    return reply


def escaped(text):
    return quote(text, safe="%", errors="surrogatepass")


def query_string(fields):
    return urlencode({name: str(value) for name, value in fields.items()}, errors="surrogatepass")
