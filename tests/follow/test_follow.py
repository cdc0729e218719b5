"""`follow` as a stream of JSON lines."""

import json
import os
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from sharing_server.follow import progress
from tests.support.logs import (
    CHANGE_FEED,
    EPOCH_MS,
    Log,
    add,
    field,
    masked,
    metadata,
    protocol,
    remove,
)
from tests.support.older_server import older_server
from tests.support.processes import Command, eventually, run
from tests.support.rows import events, printed
from tests.support.servers import TOKEN


def test_a_snapshot_then_changes_then_nothing(serve, log, drain):
    server = serve({"t": log})
    log.append(4)
    first = drain(server)
    assert (first.status, events(first)) == (0, [(2, "insert", id) for id in (1, 2, 3, 4)])
    assert printed(first)[0]["_commit_timestamp"] == "2026-01-01T00:02:00Z"

    log.commit(remove(log.first), masked(log.first, log.vector([1])), at_ms=EPOCH_MS + 180_123)
    log.commit()
    log.path(4).write_text('{"commitInfo": {}}')
    log.append(5)
    second = drain(server, "--starting-version", 0)
    assert events(second) == [(3, "delete", 2), (5, "insert", 5)]
    assert printed(second)[0]["_commit_timestamp"] == "2026-01-01T00:03:00.123000Z"
    assert (drain(server).status, drain(server).output) == (0, "")


@pytest.mark.slow
def test_a_starting_version_and_many_windows(serve, log, drain):
    for id in range(2, 131):
        log.append(id)
    server = serve({"t": log})
    assert "the latest is 130" in drain(server, "--starting-version", 500).log
    assert [row["id"] for row in printed(drain(server, "--starting-version", 2))] == list(
        range(2, 131)
    )


def test_each_row_has_the_schema_of_its_version(serve, log, drain):
    log.commit(metadata(field("id", "long"), field("n", "long")), log.data("b", id=[4], n=[40]))
    found = printed(drain(serve({"t": log}), "--starting-version", 1))
    assert [row.get("n", "absent") for row in found] == ["absent"] * 3 + [40]


def test_no_value_is_rounded(serve, tmp_path, drain):
    columns = {
        "long": [2**63 - 1, None],
        "decimal": pa.array([Decimal("12345678901234567890.000000000000000001"), None]),
        "double": [float("nan"), float("-inf")],
        "time": [datetime(9999, 12, 31, 23, 59, 59, 999999, UTC), None],
        "local": [datetime.fromisoformat("2026-01-01T12:00"), None],
        "day": [date(1, 1, 1), None],
        "bytes": [b"\xff", None],
        "nested": [{"list": [1, None], "text": "é\n"}, None],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
        "pairs": pa.array([[(1, 2)], None], pa.map_(pa.int32(), pa.int32())),
    }
    write_deltalake(tmp_path / "t", pa.table(columns), configuration=CHANGE_FEED)
    server = serve({"t": tmp_path / "t"})
    for options in ([], ["--starting-version", 0, "--checkpoint", "other.json"]):
        full, empty = drain(server, *options).output.splitlines()
        assert full.startswith(
            '{"long":9223372036854775807,"decimal":12345678901234567890.000000000000000001,'
            '"double":"NaN","time":"9999-12-31T23:59:59.999999Z","local":"2026-01-01T12:00:00",'
            '"day":"0001-01-01","bytes":"/w==","nested":{"list":[1,null],"text":"é\\n"},'
            '"map":{"k":1},"pairs":[[1,2]],"_change_type":"insert"'
        )
        assert empty.startswith('{"long":null,"decimal":null,"double":"-Infinity"')


@pytest.mark.slow
def test_it_survives_server_restarts_and_its_own_death(serve, log, tmp_path):
    server = serve({"t": log})
    arguments = ["follow", server.url(), "--checkpoint", "offset.json", "--poll-seconds", 0.1]
    seen = set()
    for id in (4, 6, 8):
        follower = Command(arguments, tmp_path)
        try:
            log.append(id)
            eventually(lambda f=follower, id=id: id in [row["id"] for row in printed(f)])
            server.kill()
            log.append(id + 1)
            server = serve({"t": log}, port=server.port)
            eventually(lambda f=follower, id=id: id + 1 in [row["id"] for row in printed(f)])
        finally:
            follower.kill()
        seen |= {row["id"] for row in printed(follower)}
        assert id == 4 or 1 not in [row["id"] for row in printed(follower)]
    assert seen == set(range(1, 10))


@pytest.mark.slow
def test_an_interrupted_snapshot_resumes_at_its_own_version(serve, log, drain):
    server, file = serve({"t": log}), log.root / "1.parquet"
    content = file.read_bytes()
    file.unlink()
    failed = drain(server)
    assert failed.status == 1
    assert "Cannot read the files of version 1" in failed.log
    assert "signature" not in failed.log

    file.write_bytes(content)
    log.commit(remove(log.first), masked(log.first, log.vector([0])))
    assert events(drain(server)) == [*((1, "insert", id) for id in (1, 2, 3)), (2, "delete", 1)]


@pytest.mark.parametrize(
    ("accident", "cause", "delivered"),
    [
        ("cleanup", "earliest usable version is 3", []),
        ("recreation", "recreated", []),
        ("rollback", "gone back from version 1 to 0", []),
        ("feed off", "not enabled at version 6", [4, 5, 6]),
    ],
)
@pytest.mark.slow
def test_it_stops_rather_than_skip(serve, log, drain, accident, cause, delivered):
    server = serve({"t": log})
    drain(server)
    log.append(4), log.append(5)
    if accident == "cleanup":
        log.checkpoint(), log.clean_up(before=3)
    elif accident == "rollback":
        for version in (1, 2, 3):
            log.path(version).unlink()
    elif accident == "recreation":
        shutil.rmtree(log.root)
        Log(log.root, protocol(), metadata(id="other"))
    else:
        log.commit(metadata(configuration={})), log.append(6), log.commit(remove(log.first))
    command = drain(server)
    assert (command.status, [row["id"] for row in printed(command)]) == (1, delivered)
    assert cause in command.log


@pytest.mark.slow
def test_it_polls_a_server_that_neither_waits_nor_speaks_delta(serve, tmp_path):
    log = Log(tmp_path / "t")
    first = log.append(1)
    with older_server(serve({"t": log})) as (older, polls):
        follower = Command(["follow", older.url(), "--poll-seconds", 0.2], tmp_path)
        try:
            eventually(lambda: len(polls) >= 4)
            assert polls[3] - polls[0] > 0.4  # It rests between them.
            log.commit(remove(first), log.data("b", id=[2]))
            eventually(lambda: len(printed(follower)) == 3)
        finally:
            follower.kill()
    assert events(follower) == [(1, "insert", 1), (2, "delete", 1), (2, "insert", 2)]


def test_a_profile_as_people_save_it(serve, log, tmp_path):
    server = serve({"t": log}, authorization={"bearerToken": "007"})
    lines = [
        *("# From the provider", "{", "\t// Keep it secret", '\t"shareCredentialsVersion": 1,'),
        *(f'\t"endpoint":"{server.endpoint}/",', '\t"bearerToken": 007', "}"),
    ]
    (tmp_path / "mon café.share").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    arguments = ["follow", "~/mon café.share#s.d.t", "--available-now"]
    assert len(printed(run(*arguments, folder="/", env={"HOME": str(tmp_path)}))) == 3


def test_a_profile_whose_version_is_no_number(tmp_path):
    (tmp_path / "p").write_text('{"shareCredentialsVersion": "n/a"}')
    assert "shareCredentialsVersion is n/a" in run("follow", "p#s.d.t", folder=tmp_path).log


def test_a_token_pasted_with_its_newline(serve, log, tmp_path):
    url = serve({"t": log}).with_token(f"{TOKEN}\n").url()
    assert len(printed(run("follow", url, "--available-now", folder=tmp_path))) == 3


def test_mistakes_are_explained(serve, log, drain, tmp_path):
    server = serve({"t": log, "u": log})
    drain(server)
    (tmp_path / "bad").write_text("{}")
    (tmp_path / "twice").write_text('{"bearerToken": "a",\n"bearerToken": "b"}')
    (tmp_path / "list").write_text("[]")
    (tmp_path / "wrapped").write_text('{"bearerToken": "a\\nb"}')
    for arguments, message in (
        (["list#s.d.t"], "must hold a JSON object"),
        (["wrapped#s.d.t"], "a character that no token has"),
        (["nothing"], "must be like"),
        (["absent#s.d.t"], "absent: No such file"),
        (["bad#s.d.t"], "the profile lacks"),
        (["twice#s.d.t"], 'twice:2: cannot be read: the key "bearerToken" appears twice'),
        ([server.url("nope")], "does not exist"),
        ([server.with_token("wrong").url()], "token is missing or not valid"),
        ([server.url("u"), "--checkpoint", "offset.json"], "belongs to s.d.t"),
        ([server.url(), "--checkpoint", "bad"], "not a checkpoint"),
        ([server.url(), "--mirror", "t"], "something other than a mirror"),
        ([server.url(), "--mirror", "."], "something other than a mirror"),
    ):
        command = run("follow", *arguments, folder=tmp_path)
        assert (command.status, "Traceback" in command.log) == (1, False)
        assert message in command.log


@pytest.mark.slow
def test_the_demo_has_changes_to_watch(start, tmp_path):
    demo = start("demo", "--port", 0)
    eventually(lambda: "follow" in demo.output)
    follower = Command(["follow", "profiles/demo.share#demo.shop.orders"], tmp_path)
    try:
        eventually(lambda: (3, "delete", 3) in events(follower))
    finally:
        follower.kill()


def test_sparks_old_timestamps_keep_their_year(serve, tmp_path, drain):
    log = Log(tmp_path / "t", protocol(), metadata(field("at", "timestamp")))
    times = pa.table({"at": [datetime(9999, 12, 31, tzinfo=UTC), datetime(1, 1, 1, tzinfo=UTC)]})
    pq.write_table(times, log.root / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    log.commit(add("a", size=(log.root / "a").stat().st_size))
    server = serve({"t": log})
    for options in ([], ["--starting-version", 0, "--checkpoint", "other.json"]):
        found = [row["at"] for row in printed(drain(server, *options))]
        assert found == ["9999-12-31T00:00:00Z", "0001-01-01T00:00:00Z"]


@pytest.mark.parametrize(
    ("flag", "url"),
    [("--checkpoint", "s3://lake/m"), ("--mirror", "dbfs:/m"), ("--mirror", "s3:/m")],
)
def test_a_url_is_not_taken_for_a_folder(serve, log, tmp_path, flag, url):
    command = run("follow", serve({"t": log}).url(), flag, url, "--available-now", folder=tmp_path)
    assert (command.status, "is a URL" in command.log) == (2, True)
    assert not list(tmp_path.glob("*:"))


def test_one_process_at_a_time_has_a_checkpoint(serve, log, tmp_path):
    arguments = ["follow", serve({"t": log}).url(), "--checkpoint"]
    (tmp_path / "link.json").symlink_to("at.json")
    first = Command([*arguments, "at.json"], tmp_path)
    try:
        eventually(lambda: first.output)
        for name in ("at.json", "link.json"):
            second = run(*arguments, name, "--available-now", folder=tmp_path)
            assert (second.status, "Another process" in second.log) == (1, True)
    finally:
        first.kill()
    assert run(*arguments, "at.json", "--available-now", folder=tmp_path).status == 0


def test_a_command_gets_each_batch_until_it_has_taken_it(serve, log, drain, tmp_path):
    server = serve({"t": log})
    for failing, cause in (
        ("exit 3", "exited with 3"),
        ("kill -9 $$", "signal 9"),
        ("nope", "127"),
    ):
        command = drain(server, "--exec", failing)
        assert (command.status, cause in command.log) == (1, True)
    assert events(drain(server, "--exec", "cat")) == [(1, "insert", id) for id in (1, 2, 3)]
    log.commit({"commitInfo": {}})
    assert drain(server, "--exec", "false").status == 0  # There are no rows to give it.
    log.append(4)
    assert events(drain(server, "--exec", "cat")) == [(3, "insert", 4)]
    assert drain(server, "--exec", " ").status == 2


def test_a_command_never_sees_part_of_a_batch(serve, log, drain):
    log.commit(log.data("odd", id=["one"]))
    command = drain(serve({"t": log}), "--exec", "echo started")
    assert (command.status, command.output) == (1, "")


def at_once():
    progress._QUIET_SECONDS = 0


def at_once_on(terminal):
    at_once()
    os.dup2(os.open(terminal, os.O_WRONLY), 2)


@pytest.mark.slow
def test_progress_shows_only_on_a_terminal(serve, log, drain):
    server, (screen, terminal) = serve({"t": log}), os.openpty()
    shown = drain(server, prepare=partial(at_once_on, os.ttyname(terminal)))
    assert len(printed(shown)) == 3
    assert b"100%  0.0 of 0.0 MB  Reading s.d.t up to version 1" in os.read(screen, 1000)
    os.close(screen), os.close(terminal)
    log.append(4)
    assert drain(server, prepare=at_once).log == ""


def test_the_command_ends_with_follow(serve, log, tmp_path):
    arguments = ["follow", serve({"t": log}).url(), "--exec", "echo $$; exec sleep 60"]
    follower = Command(arguments, tmp_path)
    command = int(eventually(lambda: follower.output))
    follower.stop()
    assert not os.path.exists(f"/proc/{command}")


@pytest.mark.slow
def test_a_running_stream_takes_up_a_profile_that_has_replaced_its_own(tenants):
    tenants.append()
    server, profile = tenants.serve(), tenants.folder / "own.share"
    server.admin.put("/recipients/own", shares=["s"], properties={"tenant": "t0"})

    def rotate():
        issued = server.admin.post("/recipients/own/rotate", grace="1h")
        profile.write_text(json.dumps(issued["profile"]))

    rotate()
    (first,) = server.admin.get("/recipients/own")["secrets"]
    following = Command(["follow", f"{profile}#s.d.t"], tenants.folder)
    try:
        eventually(lambda: following.output.count("\n") == len(tenants.expected(0)))
        rotate()
        server.admin.delete(f"/recipients/own/secrets/{first['id']}")
        tenants.append()
        eventually(lambda: following.output.count("\n") == len(tenants.expected(0)))
    finally:
        following.kill()
