"""The history that engines are shown costs one pass over the log."""

from sharing_server.delta.log.listing import LogListing
from tests.support.gateway import CATALOG
from tests.support.logs import Log, add, field, metadata


async def test_a_log_without_a_checkpoint_is_not_replayed_for_each_version(
    in_process, tmp_path, monkeypatch
):
    log, replays, segment = Log(tmp_path / "t"), [], LogListing.segment
    for n in range(60):
        wider = [metadata(field("id", "long"), field("x", "long"))] if n == 30 else []
        log.commit(add(f"f{n}"), *wider)
    monkeypatch.setattr(LogListing, "segment", lambda *a: replays.append(a[1]) or segment(*a))
    reply = await (await in_process({"t": log})).get(f"{CATALOG}/d/tables/t")
    snapshots = (await reply.json())["metadata"]["snapshots"]
    schemas = [each["schema-id"] for each in snapshots]
    assert (schemas.count(schemas[0]), schemas.count(schemas[-1])) == (31, 30)
    assert sorted(set(replays)) == [0, 60]
