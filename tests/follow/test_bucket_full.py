"""Mirrors in real stores."""

import os
from unittest.mock import patch

import pytest

from sharing_server.errors import FollowError
from sharing_server.follow.mirror_table import MirrorSource, MirrorTable
from sharing_server.follow.remote import Remote
from sharing_server.follow.windows import VersionWindow
from tests.support.logs import masked, remove
from tests.support.processes import Command, eventually, run
from tests.support.rows import column, deltalake_rows


@pytest.fixture(params=["minio", "azurite"])
def store(request, tmp_path):
    """A URL for this test, and the variables that open it."""
    store = request.getfixturevalue(request.param)
    root = "s3://lake" if request.param == "minio" else "az://lake"
    return f"{root}/{tmp_path.name}", store.env


def ids(url, env):
    with patch.dict(os.environ, env):
        return column(deltalake_rows(url, storage_options={"allow_http": "true"}))


def test_a_table_and_a_share(serve, log, tmp_path, store):
    (root, env), server = store, serve({"t": log, "é#1": log})

    def sync(name, place):
        url = f"{server.profile}#{name}"
        return run("follow", url, "--mirror", place, "--available-now", folder=tmp_path, env=env)

    assert sync("s.d.t", f"{root}/one/").status == 0
    log.commit(remove(log.first), masked(log.first, log.vector([1]))), log.append(4)
    assert "snapshot" not in sync("s.d.t", f"{root}/one").log
    assert ids(f"{root}/one", env) == [1, 3, 4]
    assert (share := sync("s", f"{root}/all")).status == 0, share.log
    assert ids(f"{root}/all/d/t", env) == ids(f"{root}/all/d/%C3%A9%231", env) == [1, 3, 4]
    assert "something other than a mirror" in sync("s.d.t", f"{root}/all").log
    assert "holds a table" in sync("s", f"{root}/one").log
    assert not list(tmp_path.glob("*:"))


def test_two_processes_and_kills_repeat_no_row(serve, log, tmp_path, minio):
    root, server = f"s3://lake/{tmp_path.name}", serve({"t": log}, watchIntervalSeconds=0.01)
    arguments = ["follow", server.url(), "--mirror", root]
    run(*arguments, "--available-now", folder=tmp_path, env=minio.env)
    for round in range(6):
        rivals = [Command(arguments, tmp_path, minio.env) for _ in range(2)]
        try:
            log.append(7)
            eventually(lambda rivals=rivals: any("is at version" in each.log for each in rivals))
            for _ in range(round):
                log.append(8)
        finally:
            for each in rivals:
                each.kill()
    run(*arguments, "--available-now", folder=tmp_path, env=minio.env)
    assert ids(root, minio.env) == column(deltalake_rows(log.root))


def test_the_loser_of_a_race_is_told(serve, log, tmp_path, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    root, url = f"s3://lake/{tmp_path.name}", serve({"t": log}).url()
    run("follow", url, "--mirror", root, "--available-now", folder=tmp_path)
    log.append(4)
    remote, (winner, loser) = Remote(url, 1, 1), (MirrorTable(root, "s.d.t") for _ in range(2))
    window = VersionWindow.of_changes(remote, 2, remote.metadata())
    source = MirrorSource.of(window.definition, 2)
    winner.apply(source, window.definition, window.rows())
    with pytest.raises(FollowError, match="Another process"):
        loser.apply(source, window.definition, window.rows())
    assert ids(root, minio.env) == [1, 2, 3, 4]


def test_a_bucket_that_refuses_is_explained(serve, log, tmp_path, minio):
    url = serve({"t": log}).url()
    for place, keys in (("s3://absent/m", {}), ("s3://lake/m", {"AWS_SECRET_ACCESS_KEY": "no"})):
        command = run("follow", url, "--mirror", place, folder=tmp_path, env=minio.env | keys)
        assert (command.status, "Traceback" in command.log) == (1, False)
        assert f"Cannot keep the mirror in {place}" in command.log
