"""`follow --checkpoint FILE | loader`, where the test is the loader."""

import json
import os
import select
import signal
import socket
from functools import partial

import pytest

from sharing_server.follow import pipe
from tests.support.processes import Command, eventually
from tests.support.rows import events

SNAPSHOT = [(1, "insert", id) for id in (1, 2, 3)]


def to_a_pipe(path):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # As some parents leave it.
    pipe._SECONDS_TO_FAIL_ON_THE_LAST_ROW = float(os.environ["LAST_ROW_SECONDS"])
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as output:
            output.connect(path.name)
            os.dup2(output.fileno(), 1)
    else:
        os.dup2(os.open(path, os.O_WRONLY), 1)


@pytest.fixture(params=["pipe", "socket"])
def piped(request, tmp_path, monkeypatch):
    """Starts `follow`, and gives it with the reading end of its output."""
    path, followers = tmp_path / "output", []

    def piped(server, *options, last_row_seconds=0):
        arguments = ["follow", server.url(), "--checkpoint", "offset.json", *options]
        env = {"LAST_ROW_SECONDS": str(last_row_seconds)}
        start = partial(Command, arguments, tmp_path, env, partial(to_a_pipe, path))
        if request.param == "pipe":
            os.mkfifo(path)
            followers.append(start())
            return followers[-1], path.open("rb")
        monkeypatch.chdir(tmp_path)  # A socket's path has to be short.
        with socket.create_server(path.name, family=socket.AF_UNIX) as listener:
            followers.append(start())
            return followers[-1], os.fdopen(listener.accept()[0].detach(), "rb")

    yield piped
    for follower in followers:
        follower.kill()


@pytest.fixture
def saved(tmp_path):
    def saved():
        offset = json.loads((tmp_path / "offset.json").read_text())
        return offset["nextVersion"], offset["inSnapshot"]

    return saved


def take(reader, count):
    return [json.loads(reader.readline())["id"] for _ in range(count)]


def assert_fails_for_its_reader(follower):
    assert follower.wait(20) == 1
    assert follower.log.splitlines() == [follower.log.strip()]
    assert "The checkpoint is back where this run began." in follower.log


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_reader_dies_within_a_batch(serve, log, piped, drain, saved, count):
    server = serve({"t": log})
    follower, reader = piped(server, "--available-now")
    with reader:
        assert select.select([reader], [], [], 30)[0]
        take(reader, count)  # Its buffer takes all that the pipe holds.
        assert saved() == (1, True)
    assert_fails_for_its_reader(follower)
    assert events(drain(server)) == SNAPSHOT


def test_the_reader_dies_while_the_pipe_is_full(serve, log, piped, saved):
    log.append(*range(20_000))
    follower, reader = piped(serve({"t": log}), "--available-now")
    with reader:
        take(reader, 1)
    assert_fails_for_its_reader(follower)
    assert saved() == (2, True)


def test_the_reader_dies_on_the_last_row(serve, log, piped, saved):
    follower, reader = piped(serve({"t": log}), "--available-now", last_row_seconds=60)
    with reader:
        assert take(reader, 3) == [1, 2, 3]
        eventually(lambda: saved() == (2, False))
    assert_fails_for_its_reader(follower)
    assert saved() == (1, True)


@pytest.mark.parametrize("is_server_down", [False, True])
@pytest.mark.slow
def test_the_reader_dies_between_batches(serve, log, piped, drain, saved, is_server_down):
    server = serve({"t": log}, watchIntervalSeconds=0.01)
    drain(server)
    follower, reader = piped(server, "--poll-seconds", 0.05)
    with reader:
        for id in (4, 5):
            log.append(id)
            assert take(reader, 1) == [id]
            eventually(lambda: saved() == (log.version + 1, False))
        if is_server_down:
            server.kill()
            eventually(lambda: "Trying again" in follower.log)
    assert (follower.wait(20), saved()) == (1, (2, False))


def test_a_reader_that_reads_to_the_end(serve, log, piped, saved):
    log.append(4), log.append(5, 6)
    follower, reader = piped(serve({"t": log}), "--available-now", "--starting-version", 0)
    with reader:
        assert [json.loads(line)["id"] for line in reader] == [1, 2, 3, 4, 5, 6]
    assert (follower.wait(), follower.log, saved()) == (0, "", (4, False))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_both_keeps_the_checkpoint(serve, log, piped, saved, number):
    follower, reader = piped(serve({"t": log}), last_row_seconds=60)
    with reader:
        take(reader, 3)
        eventually(lambda: saved() == (2, False))
        os.kill(follower.process.pid, number)
    assert (follower.wait(), saved()) == (-number, (2, False))
