"""However `follow --exec` ends, its command never loads beside the next run's."""

import os
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.support.processes import Command, eventually
from tests.support.rows import events

SNAPSHOT = [(1, "insert", id) for id in (1, 2, 3)]
LOADER = "echo $$; until [ -e ../done ]; do sleep 0.02; done"


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@pytest.fixture
def server(serve, log):
    return serve({"t": log})


@pytest.fixture
def follow(server, tmp_path):
    followers = []

    def follow(command, **process):
        options = ["--checkpoint", "offset.json", "--available-now", "--exec", command]
        followers.append(Command(["follow", server.url(), *options], tmp_path, **process))
        return followers[-1]

    yield follow
    (tmp_path / "done").touch()
    for follower in followers:
        follower.kill()


@pytest.fixture
def loading(follow, tmp_path):
    """Starts `follow` with a loader below the shell, and gives it and the loader's id."""

    def loading(prelude="", command="cd x && ./load.sh; true", **process):
        (tmp_path / "x").mkdir()
        (tmp_path / "x/load.sh").write_text(f"#!/bin/sh\n{prelude}\n{LOADER}\n")
        (tmp_path / "x/load.sh").chmod(0o755)
        follower = follow(command, **process)
        return follower, int(eventually(lambda: follower.output))

    return loading


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("wrapper", ["", "timeout 60"])
def test_a_signal_ends_the_loader_first(loading, server, drain, tmp_path, number, wrapper):
    prelude = "trap 'touch ../tidied; exit 0' TERM"
    follower, loader = loading(prelude, f"cd x && {wrapper} ./load.sh; true")
    os.kill(follower.process.pid, number)
    assert (follower.wait(), is_running(loader)) == (128 + number, False)
    assert (tmp_path / "tidied").exists()
    assert events(drain(server, "--exec", "cat")) == SNAPSHOT


@pytest.mark.slow
def test_a_loader_that_ignores_sigterm_is_killed(loading, tmp_path):
    follower, loader = loading("trap 'touch ../told' TERM")
    follower.process.terminate()
    eventually((tmp_path / "told").exists)
    follower.process.terminate()  # A second signal does not cut the wait short.
    assert (follower.wait(), is_running(loader)) == (143, False)


def test_the_loader_ends_after_a_sigkill(loading):
    follower, loader = loading()
    follower.kill()
    eventually(lambda: not is_running(loader))


@pytest.mark.parametrize("kills_supervisor", [False, True])
def test_a_restart_waits_for_what_a_sigkill_left(loading, follow, tmp_path, kills_supervisor):
    follower, loader = loading("trap '' TERM")
    supervisor = os.getsid(loader)
    assert supervisor != os.getsid(0)
    os.kill(supervisor, signal.SIGSTOP)
    try:
        follower.kill()
        if kills_supervisor:
            os.kill(supervisor, signal.SIGKILL)
        restart = follow("cat")
        eventually(lambda: "Waiting for the command of an earlier run" in restart.log)
        assert (is_running(loader), restart.output) == (True, "")
    finally:
        if not kills_supervisor:
            os.kill(supervisor, signal.SIGCONT)
    (tmp_path / "done").touch()
    assert (restart.wait(), events(restart)) == (0, SNAPSHOT)


@pytest.mark.parametrize("find", [os.getpgid, os.getsid], ids=["shell", "supervisor"])
def test_the_loader_ends_with_what_started_it(loading, find):
    follower, loader = loading()
    assert find(loader) != find(0)
    os.kill(find(loader), signal.SIGKILL)
    assert (follower.wait(), is_running(loader)) == (1, False)
    assert "ended by signal 9" in follower.log


def test_a_hangup_is_ignored_under_nohup(loading, tmp_path):
    follower, _ = loading(prepare=partial(signal.signal, signal.SIGHUP, signal.SIG_IGN))
    os.kill(follower.process.pid, signal.SIGHUP)
    (tmp_path / "done").touch()
    assert follower.wait() == 0


def test_what_a_successful_command_leaves_running_holds_nothing_up(loading, log, server, drain):
    follower, helper = loading(command="cd x; ./load.sh &")
    assert follower.wait() == 0
    log.append(4)
    assert events(drain(server, "--exec", "cat")) == [(2, "insert", 4)]
    assert is_running(helper)
