"""A mapped file that is cut short fails its reply, and never the server."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import requests

from sharing_server.delta.index import leases
from sharing_server.doors.sharing import file_lines
from tests.delta.index.miniature import files_in, require_right
from tests.support.processes import eventually
from tests.support.servers import DELTA


def pausing_within_a_step(flag):
    """Has a reply pause after it has found its files intact, and before it reads them."""
    leases._GRACE_SECONDS, hex_digits = 1, file_lines.hex_digits

    def paused(ids):
        if flag.exists():
            flag.unlink()
            time.sleep(0.3)
        return hex_digits(ids)

    file_lines.hex_digits = paused


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_files_that_are_truncated_at_the_very_moment_of_a_read(serve, log, index, tmp_path):
    server = serve(log, partial(pausing_within_a_step, flag := tmp_path / "pause"))
    require_right(server, log)
    flag.touch()
    paths = files_in(index, "*.arrow")
    with ThreadPoolExecutor(1 + len(paths)) as pool:
        reply = pool.submit(server.query, capabilities=DELTA)
        eventually(lambda: not flag.exists())
        for truncated in [pool.submit(os.truncate, path, 0) for path in paths]:
            assert isinstance(truncated.exception(30), FileNotFoundError | None)
        if not isinstance(reply.exception(), requests.RequestException):
            assert reply.result().status == 503
    require_right(server, log)
