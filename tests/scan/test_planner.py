"""The planner as a new door would use it, with no wire format."""

import pytest

from sharing_server.config.settings import Settings
from sharing_server.delta.skipping.predicate import Comparison
from sharing_server.errors import InvalidRequest
from sharing_server.scan.planner import describe, plan_range, plan_snapshot
from sharing_server.scan.reader import Reader
from sharing_server.scan.spec import ScanSpec, VersionRange
from sharing_server.state import ServerState
from sharing_server.tokens.keyring import Keyring
from tests.support.features import People
from tests.support.servers import config_of

ABLE = Reader(frozenset({"deletionvectors", "columnmapping"}))


@pytest.fixture
def granted(tmp_path):
    log = People(tmp_path / "t")

    async def granted(keys=None, **settings):
        config = config_of({"t": {"location": log, **(keys or {})}}, **settings)
        state = ServerState.build(Settings.from_values(config, tmp_path), {}, Keyring(["k"]))
        return state.granted_table(await state.authenticator.named("default").grant("s", "d", "t"))

    return granted


def keys_of(scan):
    return [key for part in scan.files() for key in part.pick(part.batch["key"]).to_pylist()]


async def test_the_reader_decides_between_originals_and_copies(granted):
    table = await granted(rewriteLocation="copies")
    originals, copies = [await plan_snapshot(table, ScanSpec(), r) for r in (ABLE, Reader())]
    assert [key.startswith(("DE/", "FR-")) for key in keys_of(originals)] == [True] * 3
    assert ["/copies/" in key for key in keys_of(copies)] == [True] * 3
    assert (originals.configuration.mapped, copies.configuration.mapped) == (True, False)


async def test_the_policy_binds_snapshots_ranges_and_descriptions(granted):
    keys = {"partitionFilter": {"country": "DE"}, "hideColumns": "home", "startVersion": 3}
    table = await granted(keys, rewriteLocation="copies")
    snapshot = await plan_snapshot(table, ScanSpec(at=3), ABLE)
    window = await plan_range(table, ScanSpec(VersionRange(3)), ABLE)
    about = await describe(table, None, ABLE)
    for each in (snapshot, window, about):
        assert each.configuration.schema.find(["home"]) is None
    assert (len(keys_of(snapshot)), about.totals.files) == (1, 2)
    assert sum(len(batch.files) for batch in window.files()) == 1
    with pytest.raises(InvalidRequest, match="shared from version 3"):
        await plan_snapshot(table, ScanSpec(at=2), ABLE)


async def test_no_door_has_to_strip_the_statistics_of_a_dropped_column(granted, tmp_path):
    commit = tmp_path / f"t/_delta_log/{4:020}.json"
    commit.write_text(commit.read_text().replace("col-3", "col-8"))
    table = await granted()
    parts = (await plan_snapshot(table, ScanSpec(), ABLE)).files()
    batches = (await plan_range(table, ScanSpec(VersionRange(4)), ABLE)).files()
    for batch in (*(part.batch for part in parts), *(each.files for each in batches)):
        assert ("col-2" in str(stats := batch["stats"].to_pylist()), "col-8" in str(stats)) == (
            True,
            False,
        )


async def test_pages_cover_what_a_predicate_keeps_and_a_limit_beside_it_is_ignored(granted):
    table, keys, after = await granted(), [], None
    in_germany = Comparison(("country",), "=", "DE", frozenset({"string"}))
    while after or not keys:
        spec = ScanSpec(predicate=in_germany, limit=1, page_size=1, after=after)
        scan = await plan_snapshot(table, spec, ABLE)
        keys, after = [*keys, *keys_of(scan)], scan.next_page
    assert [key[:3] for key in set(keys)] == ["DE/"] * len(keys) == ["DE/", "DE/"]
