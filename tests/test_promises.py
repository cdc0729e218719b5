"""The promises of docs/architecture.md. The first is also the subject of test_hints.py,
test_features.py and test_random_histories.py."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pyarrow as pa
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from sharing_server.doors.sharing.file_lines import FileLines
from sharing_server.errors import Unavailable
from sharing_server.storage.local import LocalFolder
from tests.support.logs import Log, add, field, masked, metadata, minute, protocol, remove
from tests.support.rows import column
from tests.support.servers import DELTA, TOKEN, pages, route


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t")
    for id in (1, 2, 3):
        log.append(id)
    return log


class TestNeverWrongRows:
    def test_a_gap_inside_a_range_is_refused_although_the_snapshot_is_fine(self, serve, log):
        log.checkpoint()
        log.path(2).unlink()
        server = serve({"t": log})
        assert column(server.rows()) == [1, 2, 3]
        assert "version 2 is missing" in server.query(startingVersion=1).refusal()
        assert "version 2 is missing" in server.changes(startingVersion=1).refusal()


class TestOneVersionPerReply:
    def test_pages_and_refreshes_stay_at_their_version(self, serve, log):
        server = serve({"t": {"location": log, "historyShared": False}})
        first = server.query(maxFiles=2)
        token = server.query(includeRefreshToken=True).end["refreshToken"]
        log.commit(*(remove(add(f"{n}.parquet")) for n in (1, 2, 3)), add("new"))

        second = server.query(maxFiles=2, pageToken=first.end["nextPageToken"])
        refreshed = server.query(refreshToken=token, includeRefreshToken=True)
        again = server.query(refreshToken=refreshed.end["refreshToken"])
        assert {answer.version for answer in (first, second, refreshed, again)} == {3}
        assert second.text.splitlines()[:2] == first.text.splitlines()[:2]
        assert sorted(first.names + second.names) == refreshed.names == again.names
        assert len(again.names) == 3

    def test_an_open_range_keeps_its_end(self, serve, log):
        server = serve({"t": log})
        first = server.query(startingVersion=1, maxFiles=2)
        log.append(4)
        last = server.query(startingVersion=1, maxFiles=2, pageToken=first.end["nextPageToken"])
        assert (last.names, last.end.get("nextPageToken")) == (["3.parquet"], None)

    def test_tokens_do_not_carry_over_to_a_recreated_table(self, serve, log):
        server = serve({"t": log})
        token = server.query(maxFiles=1).end["nextPageToken"]
        shutil.rmtree(log.root)
        new = Log(log.root, protocol(), metadata(id="other"))
        for id in (7, 8, 9):
            new.commit(add(str(id)))
        assert "replaced" in server.query(maxFiles=1, pageToken=token).refusal()


class TestFresh:
    def test_every_finished_commit_is_seen_while_others_poll(self, serve, log):
        server = serve({"t": log})
        with ThreadPoolExecutor(4) as others:
            for _ in range(30):
                noise = [others.submit(server.version) for _ in range(4)]
                log.commit(add("a"))
                assert server.version().version == log.version
                assert all(poll.result().version >= log.version - 1 for poll in noise)

    @pytest.mark.parametrize("commits", [1, 3, 5])
    def test_a_recreated_table_is_noticed(self, serve, log, commits):
        server = serve({"t": log})
        assert column(server.rows()) == [1, 2, 3]
        shutil.rmtree(log.root)
        new = Log(log.root, protocol(), metadata(id="other"))
        for id in range(commits):
            new.commit(new.data(f"new-{id}", id=[10 + id]), at_ms=1_800_000_000_000)
        assert column(server.rows()) == list(range(10, 10 + commits))
        assert server.metadata().metadata["id"] == "other"

    def test_cleanup_past_the_last_known_commit_is_noticed(self, serve, log):
        server = serve({"t": log})
        assert server.version().version == 3
        log.append(4), log.append(5), log.checkpoint()
        log.clean_up(before=5)
        assert column(server.rows()) == [1, 2, 3, 4, 5]

    def test_staleness_gives_way_to_a_later_version(self, serve, log):
        server = serve({"t": log}, maxStalenessSeconds=600)
        assert server.version().version == 3
        log.append(4)
        assert server.version().version == 3
        assert server.query(version=4).version == 4
        log.append(5)
        assert server.query(timestamp=minute(5)).version == 5

    async def test_requests_share_loads_and_a_check_is_two_stats(
        self, in_process, log, monkeypatch
    ):
        calls = []
        for name in ("stat", "files", "read"):
            original = getattr(LocalFolder, name)

            def counted(*arguments, name=name, original=original):
                calls.append(name)
                return original(*arguments)

            monkeypatch.setattr(LocalFolder, name, counted)
        client = await in_process({"t": log})
        replies = await asyncio.gather(*(client.post(f"{route('t')}/query") for _ in range(50)))
        assert {reply.status for reply in replies} == {200}
        assert (calls.count("files"), calls.count("read")) == (1, 4)
        calls.clear()
        await client.get(f"{route('t')}/version")
        assert calls == ["stat", "stat"]


class TestRepeatable:
    @pytest.fixture
    def replicas(self, serve, tmp_path):
        """One that read the commits, and one that has only a checkpoint without statistics."""
        root = tmp_path / "written"
        off = {f"delta.checkpoint.writeStatsAs{form}": "false" for form in ("Json", "Struct")}
        for id in range(12):
            write_deltalake(root, pa.table({"id": [id]}), mode="append", configuration=off)
        warm = serve({"t": root})
        assert len(warm.query(predicateHints=["id < 4"]).files) == 4
        DeltaTable(root).create_checkpoint()
        cold = serve({"t": root})
        assert len(cold.query(predicateHints=["id < 4"]).files) == 12
        return warm, cold

    def test_a_version_has_the_same_files_ids_and_times(self, replicas):
        keys = ("id", "size", "modificationTime", "timestamp")
        warm, cold = (
            [[file[key] for key in keys] for file in replica.query("t", DELTA, version=11).files]
            for replica in replicas
        )
        assert warm == cold

    @pytest.mark.parametrize("hints", [{}, {"limitHint": 5}, {"predicateHints": ["id < 5"]}])
    def test_pages_may_come_from_any_replica(self, replicas, hints):
        turns = iter(replicas * 12)
        answers = pages(lambda **body: next(turns).query(**body), maxFiles=2, **hints)
        names = [name for answer in answers for name in answer.names]
        assert len(names) == len(set(names))
        assert set(replicas[0].query(**hints).names) <= set(names)

    @pytest.mark.parametrize("hints", [{"limitHint": 2}, {"predicateHints": ["id < 5"]}])
    def test_a_refresh_covers_every_file_of_the_first_reply(self, replicas, hints):
        for one, other in (replicas, replicas[::-1]):
            first = one.query(includeRefreshToken=True, **hints)
            for kept in (hints, {}):
                refreshed = other.query(refreshToken=first.end["refreshToken"], **kept)
                assert set(first.names) <= set(refreshed.names)


class TestClosedByDefault:
    def test_no_credentials_no_data(self, serve, log):
        server = serve({"t": log}, authorization=None)
        assert "every request is refused" in server.settled().log
        for token in (None, "", TOKEN):
            assert "token" in server.with_token(token).query().refusal(401)
        assert column(serve({"t": log}, authorization=None, allowAnonymous=True).rows()) == [
            1,
            2,
            3,
        ]

    @pytest.mark.parametrize(
        "path", ["../t_private/x", "%2E%2E/t_private/x", "{}/x", "file://{}/x"]
    )
    def test_a_file_outside_the_table_needs_an_auxiliary_location(self, serve, log, path):
        private = Log(log.root.with_name("t_private"))
        log.commit({"add": private.data("x", id=[99])["add"] | {"path": path.format(private)}})
        server = serve({"t": log, "open": {"location": log, "auxiliaryLocations": str(private)}})
        for answer in (
            server.query(),
            server.query(limitHint=0),
            server.changes(startingVersion=1),
        ):
            assert "outside its location" in answer.refusal()
            assert "t_private" not in answer.text
        assert column(server.rows("open")) == [1, 2, 3, 99]

    def test_nor_may_a_deletion_vector_lie_outside(self, serve, tmp_path):
        log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
        log.commit(masked(add("a"), log.vector([0], "p", "../elsewhere")))
        assert "outside its location" in serve({"t": log}).query("t", DELTA).refusal()

    def test_a_link_does_not_lead_out(self, serve, log, tmp_path):
        (tmp_path / "secret").write_text("secret")
        (log.root / "link").symlink_to(tmp_path / "secret")
        log.commit(add("link"))
        (file,) = serve({"t": log}).query(startingVersion=4).files
        assert requests.get(file["url"]).status_code == 400

    def test_statistics_of_dropped_columns_are_stripped(self, serve, tmp_path):
        nested = field("in", {"type": "struct", "fields": [field("kept", "long")]})
        log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), nested))
        low = {"id": 1, "ssn": "123", "in": {"kept": 2, "ssn": "456"}}
        log.commit(add("a", {"numRecords": 1, "minValues": low}))
        server = serve({"t": log})
        for answer in (server.query(), server.query("t", DELTA), server.changes(startingVersion=1)):
            stats = json.loads(answer.files[0]["stats"])
            assert stats == {"numRecords": 1, "minValues": {"id": 1, "in": {"kept": 2}}}

    def test_unshared_history_binds_every_route(self, serve, log):
        server = serve({"t": {"location": log, "historyShared": False}})
        for answer in (*asking_for(server, 3), server.query(startingVersion=3)):
            assert "history is not shared" in answer.refusal()

    def test_start_version_binds_every_route_and_token(self, serve, log):
        earlier = serve({"t": log}).query(version=1, maxFiles=1, includeRefreshToken=True)
        server = serve({"t": {"location": log, "startVersion": 2}})
        for answer in (*asking_for(server, 1), server.query(startingVersion=1)):
            assert "shared from version 2" in answer.refusal()
        assert {answer.version for answer in asking_for(server, 2)} == {2}
        assert (
            "access has changed" in server.query(refreshToken=earlier.end["refreshToken"]).refusal()
        )

    def test_a_range_does_not_expose_rows_removed_at_the_start_version(self, serve, log):
        log.commit(remove(add("1.parquet")))
        log.append(5)
        log.commit(remove(add("1.parquet")))  # Again, to no effect.
        server = serve({"t": {"location": log, "startVersion": 4}})
        for ask in (server.query, server.changes):
            assert "from version 5 on" in ask(startingVersion=4).refusal()
            assert ask(startingVersion=5).names == ["5.parquet"]


def asking_for(server, version):
    return [
        server.version(startingTimestamp=minute(version)),
        server.metadata(version=version),
        server.metadata(timestamp=minute(version)),
        server.query(version=version),
        server.query(timestamp=minute(version)),
        server.changes(startingVersion=version),
        server.changes(startingTimestamp=minute(version)),
    ]


class TestErrorsExplain:
    def test_an_error_has_a_code_and_an_id_that_is_in_the_log(self, serve, tmp_path):
        server = serve({"t": tmp_path / "nothing"})
        answer = server.query()
        (body,) = answer.lines
        id = answer.headers["X-Request-Id"]
        assert (answer.status, body["errorCode"]) == (400, "TABLE_UNREADABLE")
        assert id in body["message"]
        (logged,) = (line for line in server.log.splitlines() if id in line)
        assert str(tmp_path) in logged
        assert str(tmp_path) not in answer.text

    @pytest.mark.parametrize("encoding", ["identity", "gzip"])
    async def test_a_reply_that_fails_midway_never_looks_complete(
        self, in_process, log, monkeypatch, encoding
    ):
        def failing(*arguments):
            yield b"{}\n" * 200_000
            raise RuntimeError("out of luck")

        monkeypatch.setattr(FileLines, "of_snapshot", failing)
        client = await in_process({"t": log})
        reply = await client.post(f"{route('t')}/query", headers={"Accept-Encoding": encoding})
        assert reply.status == 200
        with pytest.raises(aiohttp.ClientPayloadError):
            await asyncio.wait_for(reply.read(), 20)

    @pytest.mark.parametrize("encoding", ["identity", "gzip"])
    async def test_a_client_that_asked_is_told_why(self, in_process, log, monkeypatch, encoding):
        def failing(*arguments):
            yield b"{}\n" * 200_000
            raise Unavailable("The signer is down.", detail="internal detail")

        monkeypatch.setattr(FileLines, "of_snapshot", failing)
        client = await in_process({"t": log})
        headers = {"delta-sharing-capabilities": "includeEndStreamAction=true"}
        reply = await client.post(
            f"{route('t')}/query", headers=headers | {"Accept-Encoding": encoding}
        )
        message = f"The signer is down. (request {reply.headers['X-Request-Id']})"
        assert json.loads((await reply.text()).splitlines()[-1]) == {
            "endStreamAction": {"errorMessage": message, "httpStatusErrorCode": 503}
        }

    async def test_a_surprise_is_a_500_that_reveals_nothing(self, in_process, log, monkeypatch):
        def failing(*arguments):
            raise RuntimeError("internal detail")

        monkeypatch.setattr(LocalFolder, "files", failing)
        reply = await (await in_process({"t": log})).get(f"{route('t')}/version")
        assert (reply.status, (await reply.json())["errorCode"]) == (500, "INTERNAL_ERROR")
        assert "internal detail" not in await reply.text()
