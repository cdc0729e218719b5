"""Replicas agree on a derived log, and one that is damaged never shows other rows under its id."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from deltalake import DeltaTable

from sharing_server.derived import table
from tests.support.folders import always_listing, as_parquet, put, table_id
from tests.support.processes import run
from tests.support.rows import column

pytestmark = pytest.mark.slow


def with_frequent_checkpoints():
    always_listing()
    table.CHECKPOINT_INTERVAL = 4


class Lake:
    """A folder whose file number N has the id N, and servers that share one rewriteLocation."""

    def __init__(self, serve, root):
        self._serve, self.root, self.count = serve, root, 0

    def replica(self, name="one", prepare=with_frequent_checkpoints, **settings):
        places = {"stateDir": str(self.root / name), "rewriteLocation": str(self.root / "shared")}
        tables = {"t": as_parquet(self.root / "exports")}
        return self._serve(tables, prepare=prepare, **places | settings)

    def add(self, *askers):
        put(self.root / "exports", f"{self.count}.parquet", id=[self.count])
        self.count += 1
        return [asker.version().version for asker in askers]

    @property
    def log(self):
        return max((self.root / "shared/derived").glob("*/log-*"))

    def commit(self, version):
        return self.log / f"_delta_log/{version:020}.json"


@pytest.fixture
def lake(serve, tmp_path):
    return Lake(serve, tmp_path)


def test_replicas_that_race_agree_on_every_version(lake):
    lake.add()
    replicas = [lake.replica("one"), lake.replica("two")]

    def ask(replica):
        count = lake.count
        answer = replica.query()
        assert len(answer.names) >= count
        return answer.metadata["id"], answer.version, tuple(answer.names)

    with ThreadPoolExecutor(4) as pool:
        asked = []
        for _ in range(25):
            asked += [pool.submit(ask, replica) for replica in replicas * 2]
            lake.add()
            asked[-1].result()
        seen = {each.result() for each in asked}
    assert len({id for id, _, _ in seen}) == 1
    assert len({version for _, version, _ in seen}) == len(seen) > 10
    for replica in replicas:
        changes = replica.changes(startingVersion=0).actions
        assert sorted(int(name.partition(".")[0]) for *_, name in changes) == [*range(26)]


def test_a_checkpoint_stands_for_the_commits_before_it(lake):
    lake.add()
    server = lake.replica()
    first = table_id(server)
    assert [lake.add(server) for _ in range(5)] == [[1], [2], [3], [4], [5]]
    server.stop()
    for version in range(4):
        lake.commit(version).unlink()
    assert len(DeltaTable(lake.log).file_uris()) == 6
    again = lake.replica("two")
    assert (table_id(again), column(again.rows())) == (first, [*range(6)])


LOSSES = {
    "everything": lambda lake: shutil.rmtree(lake.root / "shared"),
    "the commits": lambda lake: shutil.rmtree(lake.log / "_delta_log"),
    "the first": lambda lake: lake.commit(0).unlink(),
    "the middle": lambda lake: lake.commit(1).unlink(),
    "the last": lambda lake: lake.commit(2).unlink(),
    "half of the last": lambda lake: os.truncate(lake.commit(2), 30),
    "the last line": lambda lake: lake.commit(2).write_text(
        lake.commit(2).read_text().splitlines(True)[0]
    ),
    "the last and the marks": lambda lake: (
        lake.commit(2).unlink(),
        shutil.rmtree(lake.log / "marks"),
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_log_that_is_lost_comes_back_under_another_id(lake, loss):
    lake.add()
    server = lake.replica()
    first = table_id(server)
    assert lake.add(server) + lake.add(server) == [1, 2]
    server.stop()
    LOSSES[loss](lake)
    lake.add()
    # Only the replica that served them can know of versions whose marks are gone too.
    again = lake.replica("one" if "marks" in loss else "two")
    assert column(again.rows()) == [0, 1, 2, 3]
    assert table_id(again) != first
    assert table_id(lake.replica("three")) == table_id(again)


@pytest.mark.parametrize("loss", ["everything", "the last"])
def test_running_replicas_notice_a_loss(lake, loss):
    lake.add()
    ahead, behind = lake.replica("one"), lake.replica("two")
    first = table_id(ahead)
    assert lake.add(ahead, behind) + lake.add(ahead) == [1, 1, 2]
    LOSSES[loss](lake)
    lake.add()
    assert table_id(behind) == table_id(ahead) != first
    assert column(behind.rows()) == column(ahead.rows()) == [0, 1, 2, 3]


def test_replicas_that_share_no_place_share_no_id(lake):
    lake.add()
    one, two = (lake.replica(name, rewriteLocation=None) for name in ("one", "two"))
    assert table_id(one) != table_id(two)
    assert column(one.rows()) == column(two.rows()) == [0]


def test_a_replica_whose_folder_is_not_the_others_is_refused(lake):
    def replica(name, folder):
        places = {"database": f"sqlite:///{lake.root}/admin.sqlite", "signingKeys": ["k" * 32]}
        return lake.replica(name, rewriteLocation=str(lake.root / folder), **places)

    def refuses(server):
        return "not the folder that the other replicas have" in server.version().refusal()

    lake.add()
    one = replica("one", "shared")
    first, two, apart = table_id(one), replica("two", "shared"), replica("apart", "its-own")
    assert table_id(two) == first and refuses(apart)

    shutil.rmtree(lake.root / "shared")  # A loss is no reason to refuse.
    assert table_id(one) == table_id(two) != first

    apart.stop()
    apart = replica("apart", "its-own")
    assert refuses(apart)
    apart.settled()
    marker = Path(re.findall(r"create the empty file (\S+marker-\w+)", apart.log)[-1])
    assert marker.parent == lake.root / "its-own/derived"
    marker.parent.mkdir(parents=True)
    marker.touch()
    assert column(apart.rows()) == [0]


def _dying_at(name):
    link = os.link

    def dying(draft, path):
        if str(path).endswith(name):
            os.kill(os.getpid(), signal.SIGKILL)
        link(draft, path)

    always_listing()
    os.link = dying


def dying_before_the_mark():
    _dying_at(f"marks/{1:020}")


def dying_within_the_commit():
    _dying_at(f"{1:020}.json")


@pytest.mark.parametrize("death", [dying_before_the_mark, dying_within_the_commit])
def test_a_kill_halfway_loses_nothing(lake, death):
    lake.add()
    server = lake.replica()
    first = table_id(server)
    lake.add()
    with pytest.raises(requests.ConnectionError):
        lake.replica("two", prepare=death).version()
    assert lake.commit(1).exists() == (death is dying_before_the_mark)
    assert (table_id(server), column(server.change_rows(starting_version=0))) == (first, [0, 1])


def test_pruning_and_purging_leave_the_log(lake, tmp_path):
    lake.add()
    server = lake.replica()
    first = table_id(server)
    lake.add(server)
    for command in (["purge", "s.d.t"], ["rewrite", "--prune"]):
        ran = run(*command, "-c", "config-0.yaml", folder=tmp_path)
        assert ran.status == 0, ran.log
    assert (table_id(server), column(server.rows(version=0))) == (first, [0])


def test_a_later_format_is_refused_and_left_alone(lake):
    lake.add()
    server = lake.replica()
    server.version()
    lake.commit(0).write_text(lake.commit(0).read_text().replace('"version":1', '"version":2'))
    assert "upgrade the server" in server.query().refusal()
    assert lake.log.name == "log-000001"
