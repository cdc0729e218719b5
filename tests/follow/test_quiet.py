"""`follow` on a table whose commits are mostly other tenants'."""

import json
import shutil
from functools import partial
from pathlib import Path
from random import Random

import pytest
from deltalake import DeltaTable

from sharing_server.errors import FollowError
from sharing_server.follow import changes, remote, rollbacks
from sharing_server.scan import waiting
from tests.support.front import Front
from tests.support.mixed_table import OWN_ROWS, MixedTable
from tests.support.processes import Command, eventually
from tests.support.rows import column, deltalake_changes, deltalake_rows, events, printed


def shorten_waits():
    remote._WAIT_SECONDS = 0.2


@pytest.fixture
def table(tmp_path):
    return MixedTable(tmp_path / "t")


@pytest.fixture
def server(serve, table):
    return serve({"t": {"location": table} | OWN_ROWS}, watchIntervalSeconds=0.01)


@pytest.fixture
def step(server, monkeypatch):
    """Gives the ids in the next batch of `changes`, and the version that it goes on at."""
    monkeypatch.setattr(remote, "_WAIT_SECONDS", 0)
    batches = changes(server.url(), poll_seconds=0)

    def step():
        batch = next(batches)
        return batch.rows.read_all()["id"].to_pylist(), json.loads(batch.offset)["nextVersion"]

    assert step() == ([1, 3], 1)
    return step


@pytest.mark.slow
def test_versions_with_nothing_cost_one_request(server, table, step):
    def requests():
        return [record["action"] for record in server.settled().audit()]

    table.append(5)
    assert step() == ([5], 2)
    earlier = len(requests())
    table.update(2), table.append(6), table.compact()
    assert step() == ([], 5)
    assert requests()[earlier:] == ["version"]
    table.delete(1)
    assert step() == ([1], 6)


@pytest.mark.slow
@pytest.mark.parametrize("versions_in_a_mark", [100, 2])
def test_a_rollback_between_two_polls_is_noticed(table, step, monkeypatch, versions_in_a_mark):
    monkeypatch.setattr(rollbacks, "VERSIONS_PER_REQUEST", versions_in_a_mark)
    table.update(2)
    assert step() == ([], 2)
    table.roll_back(to=0)
    table.append(5), table.append(6)
    with pytest.raises(FollowError, match="rolled back"):
        assert step() == ([], 3)
        table.append(7)
        step()


@pytest.mark.slow
def test_a_table_that_is_replaced_between_two_polls_is_noticed(table, step):
    table.append(6)
    assert step() == ([], 2)
    shutil.rmtree(table.root)
    other = MixedTable(table.root)
    other.append(6), other.append(8)
    with pytest.raises(FollowError, match="no longer the table"):
        step()


@pytest.mark.slow
@pytest.mark.parametrize("stored_route", [1, 2])
def test_another_tenants_update_is_no_rollback(server, table, drain, tmp_path, stored_route):
    assert len(printed(drain(server))) == 2
    offset = json.loads((tmp_path / "offset.json").read_text())
    offset["mark"]["route"] = stored_route
    (tmp_path / "offset.json").write_text(json.dumps(offset))
    table.update(2)
    assert events(drain(server)) == []
    table.append(5)
    command = drain(server)
    assert (command.status, [row["id"] for row in printed(command)]) == (0, [5]), command.log


def ignore_the_parameters(request):
    if request.route.endswith("/version"):
        request.path = request.route


@pytest.mark.slow
@pytest.mark.parametrize("can_wait", [True, False])
def test_every_mode_gets_its_rows_and_passes_the_rest(server, table, tmp_path, can_wait):
    front = Front(server, before=ignore_the_parameters)
    url = (server if can_wait else front).url()
    modes = [
        [url, "--checkpoint", "lines.json"],
        [url, "--checkpoint", "exec.json", "--exec", "cat"],
        [url, "--mirror", "mirror"],
        [url.removesuffix(".d.t"), "--mirror", "share"],
    ]
    followers = [
        Command(["follow", *mode, "--poll-seconds", 0.2], tmp_path, prepare=shorten_waits)
        for mode in modes
    ]
    mirrors = [tmp_path / "mirror", tmp_path / "share/d/t"]

    def reached():
        files = [tmp_path / "lines.json", tmp_path / "exec.json"]
        logs = [mirror / "_delta_log" / f"{0:020}.json" for mirror in mirrors]
        if not all(path.exists() for path in (*files, *logs)):
            return None
        streams = {json.loads(file.read_text())["nextVersion"] - 1 for file in files}
        return streams | {
            next(iter(DeltaTable(each).history(1)))["sourceVersion"] for each in mirrors
        }

    try:
        eventually(lambda: reached() == {0})
        random = Random(1)
        for id in range(10, 40, 2):
            is_own = random.random() < 0.3
            table.append(id + is_own)
            random.choice([table.update, table.delete, lambda _: table.compact()])(id + is_own)
            if random.random() < 0.5:
                eventually(lambda: reached() == {table.version})
        table.update(2)
        eventually(lambda: reached() == {table.version})
        assert all(follower.process.is_alive() for follower in followers)
    finally:
        for follower in followers:
            follower.kill()
        front.stop()

    def images(rows):
        changed = (row for row in rows if row["tenant"] == "a")
        return sorted((row["_commit_version"], row["id"], row["amount"]) for row in changed)

    for stream in followers[:2]:
        assert images(printed(stream)) == images(deltalake_changes(table.root, 0))
    for mirror, follower in zip(mirrors, followers[2:], strict=True):
        assert deltalake_rows(mirror) == deltalake_rows(table.root, where="tenant = 'a'")
        assert "Taking a new snapshot" not in follower.log


def after_judging(marker):
    """To `prepare` a server: it makes a file once it has passed over a commit."""
    judge = waiting.might_have_changed

    async def might_have_changed(*arguments):
        if not (verdict := await judge(*arguments)):
            Path(marker).touch()
        return verdict

    waiting.might_have_changed = might_have_changed


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--checkpoint", "--mirror"])
def test_erasing_another_tenants_row_breaks_no_quiet_stream(serve, table, tmp_path, mode):
    prepare = partial(after_judging, marker := tmp_path / "passed")
    server = serve(
        {"t": {"location": table} | OWN_ROWS}, watchIntervalSeconds=0.01, prepare=prepare
    )
    follower = Command(["follow", server.url(), mode, "kept"], tmp_path)

    def ids():
        if mode == "--checkpoint":
            return column(printed(follower))
        return (tmp_path / "kept/_delta_log").exists() and column(deltalake_rows(tmp_path / "kept"))

    try:
        eventually(lambda: ids() == [1, 3])
        table.delete(2)
        eventually(marker.exists)
        DeltaTable(table.root).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        table.append(5)
        eventually(lambda: ids() == [1, 3, 5])
    finally:
        follower.kill()
    assert "is gone" not in follower.log
