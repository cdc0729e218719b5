import pytest

from tests.support.logs import Log, metadata, protocol
from tests.support.processes import run


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    log.first = log.append(1, 2, 3)
    return log


@pytest.fixture
def drain(tmp_path):
    """Runs a stream until it has caught up."""

    def drain(server, *options, **process):
        arguments = ["follow", server.url(), "--checkpoint", "offset.json", "--available-now"]
        return run(*arguments, *options, folder=tmp_path, **process)

    return drain


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "my mirror"


@pytest.fixture
def sync(mirror, tmp_path):
    """Brings the mirror up to date, and gives what the command said."""

    def sync(server, **process):
        arguments = ["follow", server.url(), "--mirror", mirror, "--available-now"]
        command = run(*arguments, folder=tmp_path, **process)
        assert (command.status, command.output) == (0, ""), command.log
        return command.log

    return sync
