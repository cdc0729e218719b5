"""Logs in every state that writers, cleanup and accidents leave them in."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from sharing_server.delta import table
from tests.support.logs import EPOCH_MS, Log, add, field, mapped, metadata, minute, protocol, remove
from tests.support.rows import column
from tests.support.servers import DELTA, route


@pytest.fixture
def log(tmp_path):
    """Versions 1 to 4 add the ids 1 to 4."""
    log = Log(tmp_path / "t")
    for id in range(1, 5):
        log.append(id)
    return log


@pytest.mark.parametrize(
    "hint", [None, "", "{", "[]", '{"version": 2}', '{"version": 900}', '{"version": "x"}']
)
@pytest.mark.slow
def test_last_checkpoint_is_only_a_hint(serve, log, hint):
    log.checkpoint()
    log.append(5)
    log.clean_up(before=4)
    path = log.root / "_delta_log/_last_checkpoint"
    path.unlink() if hint is None else path.write_text(hint)
    assert column(serve({"t": log}).rows()) == [1, 2, 3, 4, 5]


def test_a_cleaned_up_version_names_the_earliest_usable_one(serve, log):
    server = serve({"t": log})
    assert server.query(version=2).names == ["1.parquet", "2.parquet"]
    log.checkpoint()
    log.append(5)
    log.clean_up(before=4)
    for replica in (server, serve({"t": log})):
        for answer in (
            replica.query(version=2),
            replica.query(startingVersion=2),
            replica.changes(startingVersion=3, endingVersion=3),
            replica.version(startingTimestamp=minute(2)),
        ):
            assert "earliest usable version is 4" in answer.refusal()
        assert replica.query(startingVersion=4).names == ["4.parquet", "5.parquet"]


def test_an_incomplete_multi_part_checkpoint_is_ignored(serve, log):
    log.path(3, "checkpoint.0000000001.0000000002.parquet").write_text("half of it")
    assert column(serve({"t": log}).rows()) == [1, 2, 3, 4]


def compact(log, first, last, *actions):
    text = "".join(json.dumps(action) + "\n" for action in actions)
    log.path(first, f"{last:020}.compacted.json").write_text(text)


def test_a_compaction_stands_in_for_missing_commits(serve, log):
    compact(log, 2, 3, add("2.parquet"), add("3.parquet"), remove(add("1.parquet")))
    log.path(3).unlink()
    assert serve({"t": log}).query().names == ["2.parquet", "3.parquet", "4.parquet"]


def test_an_unreconciled_compaction_is_never_believed(serve, log):
    compact(log, 2, 3, remove(add("2.parquet")), add("2.parquet"))
    assert column(serve({"t": log}).rows()) == [1, 2, 3, 4]
    log.path(2).unlink()
    assert "compacted.json is corrupt" in serve({"t": log}).query().refusal()


def test_a_broken_table_affects_no_other_and_recovers(serve, log, tmp_path):
    sound = Log(tmp_path / "sound")
    sound.append(7)
    whole = log.path(3).read_bytes()
    server = serve({"t": log, "sound": sound, "nothing": tmp_path / "nothing"})

    log.path(3).unlink()
    assert "version 3 is missing" in server.query().refusal()
    for damaged in (b"", whole[:40], b"\xff\xfe", b"[1]", b'{"add": {"size": 1}}'):
        log.path(3).write_bytes(damaged)
        assert "00003.json is corrupt" in server.query().refusal()
    assert "no Delta table" in server.query("nothing").refusal()
    assert column(server.rows("sound")) == [7]

    log.path(3).write_bytes(whole)
    assert column(server.rows()) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "damage", [None, "{", json.dumps(add("../outside")), '{"protocol": {"a": 1}}']
)
def test_an_old_commit_that_is_mended_is_noticed(serve, log, damage):
    log.checkpoint()
    whole, server = log.path(2).read_bytes(), serve({"t": log})
    log.path(2).unlink() if damage is None else log.path(2).write_text(damage)
    assert server.changes(startingVersion=1).refusal()
    log.path(2).write_bytes(whole)
    assert len(server.changes(startingVersion=1).files) == 4


async def test_a_commit_that_was_cut_at_the_end_of_a_line_heals(in_process, log, monkeypatch):
    log.commit(add("new"), remove(add("1.parquet")))
    log.append(6)
    whole, client = log.path(5).read_text(), await in_process({"t": log})
    log.path(5).write_text("".join(whole.splitlines(keepends=True)[:-1]))

    async def reply():
        return await (await client.post(f"{route('t')}/query")).text()

    assert '"numFiles":6' in await reply()
    log.path(5).write_text(whole)
    monkeypatch.setattr(table, "_REVIEW_SECONDS", 0)
    assert '"numFiles":5' in await reply()


async def test_a_checkpoint_whose_damage_went_unseen_may_be_mended(in_process, log, monkeypatch):
    log.checkpoint()
    whole = (path := log.path(4, "checkpoint.parquet")).read_bytes()
    path.write_bytes(whole.replace(b"2.parquet", b"X.parquet"))
    log.append(5)
    client, query = await in_process({"t": log}), f"{route('t')}/query"
    assert "/X.parquet" in await (await client.post(query)).text()
    path.write_bytes(whole)
    monkeypatch.setattr(table, "_REVIEW_SECONDS", 0)
    assert "/2.parquet" in await (await client.post(query)).text()


def test_a_checkpoint_is_held_to_its_page_checksums(serve, log):
    log.checkpoint()
    path = log.path(4, "checkpoint.parquet")
    pq.write_table(pq.read_table(path), path, compression="none", write_page_checksum=True)
    assert len(serve({"t": log}).query().files) == 4
    path.write_bytes(path.read_bytes().replace(b"2.parquet", b"X.parquet"))
    assert "X.parquet" not in serve({"t": log}).query().names
    log.clean_up(before=1)
    assert "checkpoint.parquet is corrupt" in serve({"t": log}).query().refusal()


async def test_a_commit_beyond_a_gap_is_noticed(in_process, log, monkeypatch):
    client, version = await in_process({"t": log}), f"{route('t')}/version"
    assert (await client.get(version)).headers["Delta-Table-Version"] == "4"
    log.append(5)
    log.append(6)
    log.path(5).unlink()
    monkeypatch.setattr(table, "_REVIEW_SECONDS", 0)
    assert "version 5 is missing" in await (await client.get(version)).text()


def test_a_half_written_checkpoint_may_be_mended_or_stood_in_for(serve, log):
    log.checkpoint()
    path, server = log.path(4, "checkpoint.parquet"), serve({"t": log})
    whole, first = path.read_bytes(), log.path(0).read_bytes()
    log.clean_up(before=1)  # Or the commits would stand in for it.
    for mend in (lambda: path.write_bytes(whole), lambda: log.path(0).write_bytes(first)):
        path.write_bytes(whole[:-100])
        log.path(4).touch()  # So that the server loads the table anew.
        assert "checkpoint.parquet is corrupt" in server.query().refusal()
        mend()
        assert len(server.query().files) == 4


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([protocol()], "no metadata"),
        ([metadata()], "no protocol"),
        ([protocol(), metadata(partition_by=["ID"])], "ID is not in the schema"),
        ([protocol(), metadata(), {"commitInfo": {"inCommitTimestamp": 10**18}}], "corrupt"),
        ([protocol("teleportation"), metadata()], "feature teleportation"),
        ([protocol(), metadata(partition_by=["absent"])], "absent is not in the schema"),
    ],
)
def test_unreadable_definitions_name_their_cause(serve, tmp_path, actions, cause):
    assert cause in serve({"t": Log(tmp_path / "t", *actions)}).query(capabilities=DELTA).refusal()


def test_totals_come_from_the_checksum_without_a_replay(serve, log):
    log.checkpoint()
    log.path(4, "crc").write_text(json.dumps({"numFiles": 40, "tableSizeBytes": 4000}))
    write = {"commitInfo": {"operation": "WRITE"}}
    log.commit(write, add("a"), add("b"), remove(add("1.parquet", size=30)))
    totals = serve({"t": log}).metadata().metadata
    # The checksum is false on purpose: only so does the answer show where it came from.
    assert (totals["numFiles"], totals["size"]) == (41, 4170)


def test_totals_are_replayed_after_a_commit_that_may_add_a_file_again(serve, log):
    log.path(4, "crc").write_text(json.dumps({"numFiles": 4, "tableSizeBytes": 4000}))
    log.commit({"commitInfo": {"operation": "COMPUTE STATS"}}, add("1.parquet"))
    assert serve({"t": log}).metadata().metadata["numFiles"] == 4


def test_one_file_under_two_spellings_is_one_file(serve, log):
    log.commit(add("a%20b.parquet"), add("c=d/e.parquet"))
    log.commit(remove(add(f"file://{log}/a%20b.parquet")), remove(add("c%3Dd/e.parquet")))
    assert serve({"t": log}).query().names == [f"{n}.parquet" for n in range(1, 5)]


@pytest.mark.parametrize("placeholders", [{}, {"size": 0}, {"size": 123, "partitionValues": {}}])
def test_old_removes_get_their_size_and_partition_back(serve, tmp_path, placeholders):
    log = Log(tmp_path / "t", protocol(), metadata(partition_by=["id"]))
    log.commit(add("a", partition={"id": "7"}, size=123))
    log.commit({"remove": {"path": "a", "dataChange": True, **placeholders}})
    (file,) = serve({"t": log}).query(startingVersion=2).files
    assert (file["kind"], file["size"], file["partitionValues"]) == ("remove", 123, {"id": "7"})


def test_file_times_are_made_to_increase(serve, log):
    log.commit(add("late"), at_ms=EPOCH_MS)
    times = [file["timestamp"] for file in serve({"t": log}).query(startingVersion=4).files]
    assert times == [EPOCH_MS + 240_000, EPOCH_MS + 240_001]


def test_in_commit_timestamps_enabled_mid_history(serve, log):
    def stamp(minutes):
        return {"commitInfo": {"inCommitTimestamp": EPOCH_MS + minutes * 60_000}}

    enabled = {
        "delta.enableInCommitTimestamps": "true",
        "delta.inCommitTimestampEnablementVersion": "5",
        "delta.inCommitTimestampEnablementTimestamp": str(EPOCH_MS + 30 * 60_000),
    }
    upgrade = protocol(writer=["inCommitTimestamp"])
    log.commit(stamp(30), upgrade, metadata(configuration=enabled))
    log.commit(stamp(40), add("stamped"))
    server = serve({"t": log})

    times = [file["timestamp"] - EPOCH_MS for file in server.query(startingVersion=4).files]
    assert times == [4 * 60_000, 40 * 60_000]
    assert [server.query(timestamp=minute(n)).version for n in (3, 29, 30, 39, 40)] == [
        3,
        4,
        5,
        5,
        6,
    ]
    starts = [server.version(startingTimestamp=minute(n)).version for n in (3, 10, 30, 31)]
    assert starts == [3, 5, 5, 6]
    assert server.metadata(capabilities=DELTA).metadata["configuration"] == {}


def test_a_long_history_is_read_from_its_middle(serve, tmp_path):
    log = Log(tmp_path / "t")
    for version in range(1, 321):
        log.commit(add(str(version)), *([remove(add(str(version - 2)))] if version > 2 else []))
        if version in (150, 310):
            log.checkpoint()
    server = serve({"t": log})
    assert server.query().names == ["319", "320"]
    assert server.query(version=160).names == ["159", "160"]
    assert server.query(version=20).names == ["19", "20"]
    window = server.query(startingVersion=140, endingVersion=315)
    assert [a for a in window.actions if a[1] == "add"] == [
        (v, "add", str(v)) for v in range(140, 316)
    ]


def test_a_table_that_appears_later_is_served(serve, log, tmp_path):
    server = serve({"t": tmp_path / "later"})
    assert server.version().status == 400
    shutil.copytree(log.root, tmp_path / "later")
    assert server.version().version == 4


def test_times_are_found_although_old_checkpoints_outlived_their_commits(serve, log):
    log.checkpoint()
    log.append(5), log.append(6), log.checkpoint(), log.append(7), log.append(8)
    log.clean_up(before=7)
    server = serve({"t": log})
    assert server.query(timestamp=minute(7, 30)).version == 7
    assert server.version(startingTimestamp=minute(7)).version == 7
    assert "earliest usable version is 7" in server.version(startingTimestamp=minute(5)).refusal()


@pytest.mark.parametrize(
    ("odd", "complaint"),
    [
        (mapped("id", "long", []), "mapping id is not a whole number"),
        (field("id", "long", **{"delta.columnMapping.physicalName": []}), "name is not a string"),
        (mapped("id", "struct", 1), "does not say what it holds"),
        (mapped("id", {"type": "map", "keyType": "long"}, 1), "lacks 'valueType'"),
    ],
)
def test_a_malformed_column_is_refused(serve, tmp_path, odd, complaint):
    columns = metadata(odd, configuration={"delta.columnMapping.mode": "name"})
    log = Log(tmp_path / "t", protocol("columnMapping"), columns)
    log.commit(add("a"))
    assert complaint in serve({"t": log}).query("t", DELTA, predicateHints=["id > 0"]).refusal()
