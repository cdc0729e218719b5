"""GET .../version?waitAfterVersion=N&ownChangesOnly=true"""

import asyncio
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

from sharing_server.concurrency import Turnstile
from sharing_server.scan import waiting
from tests.support.logs import (
    CHANGE_FEED,
    Log,
    field,
    mapped,
    masked,
    metadata,
    protocol,
    remove,
)
from tests.support.mixed_table import OWN_ROWS, MixedTable
from tests.support.processes import soon
from tests.support.servers import DELTA, route

OWN = {"ownChangesOnly": "true"}


async def poll(client, after, table="t", seconds=0, **more):
    """Gives the version and the verdict of a long poll."""
    asked = {"waitAfterVersion": after, "timeoutSeconds": seconds, **OWN, **more}
    headers = {"delta-sharing-capabilities": DELTA}
    reply = await client.get(f"{route(table)}/version", params=asked, headers=headers)
    assert reply.status == 200, await reply.text()
    return int(reply.headers["Delta-Table-Version"]), reply.headers["Own-Changes"]


async def is_news(client, after, table="t", **more):
    return (await poll(client, after, table, **more))[1] == "possible"


async def test_who_is_concerned_by_each_commit(in_process, tmp_path):
    table = MixedTable(tmp_path / "t")
    policies = {
        "whole": {},
        "rows": OWN_ROWS,
        "hidden": OWN_ROWS | {"hideColumns": ["cost"]},
        "masked": {"maskColumns": {"cost": "blank"}},
    }
    client = await in_process({name: {"location": table} | keys for name, keys in policies.items()})
    for commit, concerned in [
        (lambda: table.append(6), {"whole", "masked"}),
        (lambda: table.append(5, 8), {*policies}),
        (table.compact, set()),
        (lambda: table.update(2), {"whole", "masked"}),
        (lambda: table.update(1, "cost"), {"whole", "rows"}),
        (lambda: table.update(1), {*policies}),
        (lambda: table.delete(4), {"whole", "masked"}),
        (lambda: table.delete(3), {*policies}),
    ]:
        before = table.version
        commit()
        assert table.version == before + 1
        assert {name for name in policies if await is_news(client, before, name)} == concerned


async def test_without_a_change_feed_a_file_that_is_written_again_counts(in_process, tmp_path):
    table = MixedTable(tmp_path / "t", configuration=None)
    client = await in_process({"t": {"location": table} | OWN_ROWS})
    table.append(6), table.compact()
    assert await poll(client, 0) == (2, "none")
    table.delete(2)
    assert await poll(client, 0) == (3, "possible")


async def test_a_deletion_vector_concerns_the_owner_of_its_rows(in_process, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    whole = log.append(1, 2)
    client = await in_process({"t": {"location": log, "rowFilter": "id = 1"}})
    log.commit(remove(whole), without_2 := masked(whole, log.vector([1])))
    assert not await is_news(client, 1)
    log.commit(remove(without_2), masked(whole, log.vector([0, 1])))
    assert await is_news(client, 2)


@pytest.mark.parametrize("earlier_commits", [0, 1])
async def test_only_a_change_of_schema_that_shows_counts(in_process, tmp_path, earlier_commits):
    log = Log(tmp_path / "t")
    client = await in_process({"t": {"location": log, "columns": ["id"]}, "whole": log})
    for _ in range(earlier_commits):
        log.commit({"commitInfo": {}})
    log.commit(metadata(field("id", "long"), field("cost", "long")))
    assert not await is_news(client, 0)
    assert await is_news(client, 0, "whole")
    log.commit(metadata(field("id", "long", comment="new"), field("cost", "long")))
    assert await is_news(client, 0) and await is_news(client, log.version - 1)


async def test_a_new_name_that_hides_a_column_counts(in_process, tmp_path):
    def columns(*names):
        fields = (mapped(name, "long", id) for id, name in enumerate(names, 1))
        return metadata(*fields, configuration=CHANGE_FEED | {"delta.columnMapping.mode": "name"})

    log = Log(tmp_path / "t", protocol("columnMapping"), columns("id", "price", "cost"))
    client = await in_process({"t": {"location": log, "hideColumns": ["cost"]}})
    log.commit({"commitInfo": {}})
    assert not await is_news(client, 0)
    log.commit(columns("id", "cost"))
    assert await is_news(client, 0)


async def test_a_row_is_found_anywhere_in_a_long_range(in_process, tmp_path):
    log = Log(tmp_path / "t")
    client = await in_process({"t": log})
    for version in range(1, 203):
        log.append(1) if version == 101 else log.commit({"commitInfo": {}})
    assert [await is_news(client, after) for after in (0, 1, 100, 101)] == [True, True, True, False]


async def test_any_doubt_counts(in_process, tmp_path):
    log = Log(tmp_path / "t")
    lost = log.append(2)
    (log.root / lost["add"]["path"]).unlink()
    log.commit({"commitInfo": {}})
    filtered = {"location": log, "rowFilter": "id = 1"}
    tables = {"t": log, "filtered": filtered, "latest": {"location": log, "historyShared": False}}
    client = await in_process(tables)
    assert await poll(client, 1, tableId="table-id") == (2, "none")
    for after, table, more in [
        (1, "t", {"tableId": "another"}),
        (1, "filtered", {"tableId": "table-id"}),
        (0, "filtered", {}),
        (1, "latest", {}),
        (3, "t", {}),
        (-1, "t", {}),
    ]:
        assert await poll(client, after, table, seconds=300, **more) == (2, "possible")


async def test_each_commit_is_judged_once_and_takes_no_place_of_a_query(
    in_process, tmp_path, monkeypatch
):
    judged, judge = [], waiting.might_have_changed

    async def noted(table, versions, reader):
        verdict = await judge(table, versions, reader)
        judged.extend(range(versions.first, versions.last + 1))
        return verdict

    monkeypatch.setattr(waiting, "might_have_changed", noted)
    log = Log(tmp_path / "t")
    tables = {"t": {"location": log, "rowFilter": "id = 1"}}
    limits = {"queries": 1, "queueSeconds": 0}
    client = await in_process(tables, watchIntervalSeconds=0.01, limits=limits)
    answer = asyncio.ensure_future(poll(client, 0, seconds=300))
    for id in (2, 3):
        log.append(id)
        await soon(lambda: log.version in judged)
        assert (await client.post(f"{route('t')}/query", json={})).status == 200
    assert not answer.done()
    log.append(1)
    assert await answer == (3, "possible")
    assert judged == [1, 2, 3]


@pytest.fixture
def quiet(provider):
    """A server, and tenant 1's poll, which has had a commit of tenant 2's to pass over."""
    token = provider.add("acme", 1)
    server = provider.serve(watchIntervalSeconds=0.02, limits={"waiters": 1})
    provider.log.commit(provider.file(2, 23))
    asked = {"waitAfterVersion": 2, "timeoutSeconds": 300, **OWN}
    with ThreadPoolExecutor(2) as pool:
        # One of the two is refused, which proves that the other is waiting.
        both = [pool.submit(server.with_token(token).version, **asked) for _ in "ab"]
        _, (answer,) = wait(both, return_when=FIRST_COMPLETED)
        yield server, answer
        server.kill()


def verdict(answer):
    return answer.result().version, answer.result().headers["Own-Changes"]


def test_a_commit_to_its_partition_ends_the_wait(quiet, provider):
    provider.log.commit(provider.file(1, 13))
    assert verdict(quiet[1]) == (4, "possible")


@pytest.mark.slow
def test_a_commit_that_is_replaced_ends_the_wait(quiet, provider):
    provider.log.version -= 1
    provider.log.commit(provider.file(1, 13), provider.file(1, 14))
    assert verdict(quiet[1]) == (3, "possible")


@pytest.mark.slow
def test_ended_access_ends_the_wait_without_a_commit(quiet, provider):
    assert provider.recipient("remove", "acme").status == 0
    assert quiet[1].result().status == 401


@pytest.mark.slow
def test_a_new_policy_ends_the_wait_without_a_commit(quiet, provider):
    provider.table["partitionFilter"] = {"tenant": [1, 2]}
    provider.save()
    assert verdict(quiet[1]) == (3, "possible")


@pytest.mark.slow
def test_a_server_that_stops_says_how_far_it_got(quiet):
    server, answer = quiet
    server.process.terminate()
    assert verdict(answer) == (3, "none")
    assert server.wait() == 0


async def test_bad_parameters(in_process, tmp_path):
    client = await in_process({"t": Log(tmp_path / "t")})
    for query, cause in [
        ("ownChangesOnly=true", "needs a waitAfterVersion"),
        ("waitAfterVersion=0&ownChangesOnly=yes", "true or false"),
    ]:
        reply = await client.get(f"{route('t')}/version?{query}")
        assert reply.status == 400 and cause in await reply.text()


async def test_a_burst_is_judged_a_few_at_a_time_and_none_stalls_the_rest():
    async def enter(turnstile, inside):
        async with turnstile.place():
            inside.append(True)
            await asyncio.Event().wait()

    patient, hasty = [], []
    turnstiles = (Turnstile(2, 300), patient), (Turnstile(2, 0.001), hasty)
    tasks = [asyncio.create_task(enter(*each)) for each in turnstiles for _ in range(9)]
    await soon(lambda: len(hasty) == 9)
    assert len(patient) == 2
    tasks[0].cancel()
    await soon(lambda: len(patient) == 3)
    for task in tasks:
        task.cancel()
