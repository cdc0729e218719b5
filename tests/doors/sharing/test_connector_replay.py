"""Requests that Spark's real connector made get the replies from which it read the right rows."""

import json
import re

import pytest
import requests

from tests.support.conversations import FOLDER, Orders, essentials, name_in, tokens_in
from tests.support.servers import TOKEN


@pytest.mark.parametrize("format", ["parquet", "delta"])
@pytest.mark.parametrize("kind", ["batch", "stream", "changes"])
def test_replay(serve, tmp_path, kind, format):
    steps = [*map(json.loads, (FOLDER / f"{kind}-{format}.jsonl").read_text().splitlines())]
    assert all(any(key in step for step in steps) for key in ("restart", "download", "reply"))
    log, tokens, urls = Orders(tmp_path / "t", format), {}, {}
    server = serve({"t": log})
    for number, step in enumerate(steps):
        if "restart" in step:
            server.kill()
            log.go_on()
            server = serve({"t": log}, port=server.port)
        elif "download" in step:
            require_ranged(urls[step["download"]], log.root / step["download"], step["from"])
        else:
            path, body = step["path"], step["body"]
            for label, token in tokens.items():
                path, body = path.replace(label, token), body.replace(label, token)
            headers = step["headers"] | {"Authorization": f"Bearer {TOKEN}"}
            reply = requests.request(
                step["method"], server.endpoint + path, headers=headers, data=body
            )
            assert essentials(reply, log.root) == step["reply"], f"step {number}: {path} {body}"
            tokens |= {
                f"<{key} of step {number}>": token for key, token in tokens_in(reply).items()
            }
            urls |= {name_in(url): url for url in re.findall(r'"(http://[^"]+)"', reply.text)}


def require_ranged(url, path, is_from_the_middle):
    """Spark reads from a position to the end, and takes nothing but a 206."""
    content = path.read_bytes()
    start = len(content) // 2 if is_from_the_middle else 0
    reply = requests.get(url, headers={"Range": f"bytes={start}-{len(content) - 1}"})
    assert (reply.status_code, reply.content) == (206, content[start:])
