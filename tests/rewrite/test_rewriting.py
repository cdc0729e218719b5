"""Making, sharing and removing copies."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

import delta_sharing
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
import yaml

from sharing_server.rewrite import copying, rewriter, spec
from tests.support.logs import Log, add, field, masked, metadata, protocol, remove
from tests.support.processes import Command, eventually, run, soon
from tests.support.rows import column
from tests.support.servers import config_of, route
from tests.support.stored import UTC_TIME

SETTINGS = {"rewriteLocation": "copies"}


def masked_table(root, files, rows):
    log = Log(root, protocol("deletionVectors"), metadata())
    vector, ids = log.vector([0]), (pa.arange(n * rows, n * rows + rows) for n in range(files))
    log.files = [masked(log.data(f"f{n}", id=each), vector) for n, each in enumerate(ids)]
    log.commit(*log.files)
    return log


def stored(folder, kind="copies"):
    """A manifest counts only once it is published, and not while it is a draft."""
    name = "*.json" if kind == "manifests" else "*"
    return sorted(folder.glob(f"copies/v1/*/{kind}/{name}"))


@pytest.fixture
def command(tmp_path):
    def command(log, *flags, **table):
        config = config_of({"t": {"location": log, **table}}, **SETTINGS)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        finished = run("rewrite", *flags, folder=tmp_path)
        assert finished.status == 0, finished.log
        return finished.output

    return command


async def test_many_askers_share_the_work_which_outlasts_their_deadline(
    in_process, tmp_path, monkeypatch
):
    made, running, may_go_on = [], [], asyncio.Event()
    make_copies = rewriter.make_copies

    async def slowly(tasks, *rest):
        made.extend(task.id for task in tasks)
        running.append(len(made) - len(stored(tmp_path, "manifests")))
        if len(made) > 1:
            await may_go_on.wait()
        return await make_copies(tasks, *rest)

    monkeypatch.setattr(rewriter, "make_copies", slowly)
    client = await in_process(
        {"t": masked_table(tmp_path / "t", 4, 2)}, rewriteWaitSeconds=0.2, **SETTINGS
    )

    async def ask(**body):
        reply = await client.post(f"{route('t')}/query", json=body)
        return reply.status, await reply.text()

    while "25% are ready" not in (answer := await ask())[1]:
        assert answer[0] == 503
    answers = await asyncio.gather(*(ask() for _ in range(5)), ask(startingVersion=0))
    assert {status for status, _ in answers} == {503}
    may_go_on.set()
    await soon(lambda: len(stored(tmp_path, "manifests")) >= 4)
    while (status := (await ask())[0]) == 503:
        pass  # The last manifest is still being read back.
    assert (status, len(made), len(set(made)), max(running)) == (200, 4, 4, 2)


def test_racing_replicas_adopt_one_copy(serve, tmp_path):
    log = masked_table(tmp_path / "t", 8, 50_000)
    replicas = [serve({"t": log}, **SETTINGS) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        names = list(pool.map(lambda replica: replica.query().names, replicas))
    assert names[0] == names[1] == names[2] == [file.name for file in stored(tmp_path)]


@pytest.mark.slow
def test_sigkill_in_mid_rewrite_leaves_nothing_wrong(serve, tmp_path):
    log, rows = masked_table(tmp_path / "t", 12, 100_000), 12 * 99_999
    for done in (1, 4):
        server = serve({"t": log}, rewriteWaitSeconds=0.001, **SETTINGS)
        eventually(lambda: server.query().status == 503 and len(stored(tmp_path)) >= done)  # noqa: B023
        server.kill()
    assert len(stored(tmp_path, "manifests")) < 12
    ids = delta_sharing.load_as_pandas(serve({"t": log}, **SETTINGS).url(), use_delta_format=False)[
        "id"
    ]
    assert (len(ids), ids.nunique(), (ids % 100_000 == 0).any()) == (rows, rows, False)


@pytest.mark.slow
def test_memory_does_not_follow_how_well_a_file_compresses(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(field("s", "string")))
    texts = pa.DictionaryArray.from_arrays(pa.repeat(0, 130_000), ["x" * 4000])
    pq.write_table(pa.table({"s": texts}), log.root / "file", store_schema=False)
    log.commit(masked(add("file", size=(log.root / "file").stat().st_size), log.vector([0])))
    server = serve({"t": log}, **SETTINGS)
    assert json.loads(server.query().files[0]["stats"])["numRecords"] == 129_999
    assert server.status("VmHWM") < 400 << 10  # The rows come to 500 MiB.


def test_a_dropped_field_does_not_come_back_with_its_struct(serve, tmp_path):
    def kept(name, type):
        return field(name, type, **{"delta.columnMapping.physicalName": name})

    home = kept("home", {"type": "struct", "fields": [kept("city", "string")]})
    definition = metadata(home, configuration={"delta.columnMapping.mode": "name"})
    log = Log(tmp_path / "t", protocol("columnMapping"), definition)
    log.commit(log.data("file", home=[{"city": "Bonn", "dropped": 1}]))
    rows = serve({"t": log}, **SETTINGS).rows(use_delta_format=False)
    assert rows == [{"home": {"city": "Bonn"}}]


def test_lists_of_a_fixed_size_are_copied(serve, tmp_path):
    array = {"type": "array", "elementType": "long", "containsNull": True}
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(field("v", array)))
    file = log.data("file", v=pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)))
    log.commit(masked(file, log.vector([0])))
    assert serve({"t": log}, **SETTINGS).rows(use_delta_format=False) == [{"v": [3, 4]}]


def test_the_command_prepares_what_a_server_then_finds(command, serve, tmp_path):
    log = masked_table(tmp_path / "t", 2, 2)
    assert "s.d.t, version 1: 2 files are ready" in command(log)
    prepared = [file.name for file in stored(tmp_path)]
    assert serve({"t": log}, **SETTINGS).query().names == prepared
    manifest = json.loads(stored(tmp_path, "manifests")[0].read_text())
    assert (manifest["version"], manifest["copy"], manifest["rows"]) == (1, prepared[0], 1)


def test_the_command_prepares_each_recipients_part(provider):
    provider.table["rowFilter"] = "tenant = ${recipient.tenant}"
    provider.save(**SETTINGS)
    for tenant in (1, 2):
        provider.add(f"r{tenant}", tenant)
    output = run("rewrite", folder=provider.folder).output
    assert "s.d.t for all tenants, version 2: 2 packs are ready" in output
    assert "other.d.t, version 2: no file needs a copy" in output
    assert len(stored(provider.folder, "manifests")) == 4


@pytest.mark.slow
def test_watching_keeps_up_with_snapshots_and_changes(command, serve, tmp_path):
    command(log := masked_table(tmp_path / "t", 1, 3))
    watching = Command(["rewrite", "--watch"], tmp_path)
    try:
        eventually(lambda: "version 1" in watching.output)
        log.commit(remove(log.files[0]), masked(log.files[0], log.vector([0, 1])))
        eventually(lambda: len(stored(tmp_path, "manifests")) == 4)  # One says that no row is left.
    finally:
        watching.stop()
    assert watching.process.exitcode == 0
    server = serve({"t": log}, **SETTINGS)
    assert column(server.change_rows(starting_version=2)) == [1]
    assert column(server.rows(use_delta_format=False)) == [2]
    assert len(stored(tmp_path)) == 3


def test_pruning_waits_a_url_lifetime_and_spares_what_is_used(command, serve, tmp_path):
    def age_marks(seconds):
        for mark in stored(tmp_path, "marks"):
            os.utime(mark, (then := mark.stat().st_mtime - seconds, then))

    log = masked_table(tmp_path / "t", 1, 4)
    for deleted in ([0, 1], [0, 1, 2]):
        log.commit(remove(log.files[-1]), file := masked(log.files[0], log.vector(deleted)))
        log.files.append(file)
    server = serve({"t": log}, **SETTINGS)
    unused, used, latest = (server.query(version=version).files[0] for version in (1, 2, 3))
    (stored(tmp_path)[0].parent / ".left-by-a-crash.tmp").write_text("")

    assert "Kept 1 copies and removed 0. 3 are marked" in command(log, "--prune")
    age_marks(3500)
    assert "removed 0" in command(log, "--prune")
    assert server.query(version=2).names == [used["name"]]
    age_marks(300)
    assert "Kept 1 copies and removed 2. 1 are marked" in command(log, "--prune")
    assert [requests.get(f["url"]).status_code for f in (unused, used, latest)] == [404, 200, 200]
    assert len(stored(tmp_path, "manifests")) == 2
    assert column(server.rows(version=1, use_delta_format=False)) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["a half-written commit", "a policy that no longer fits"])
def test_pruning_leaves_alone_a_table_that_it_cannot_plan(serve, tmp_path, harm):
    logs = {name: masked_table(tmp_path / name, 1, 4) for name in ("t", "unshared")}
    server = serve(logs, **SETTINGS)
    names = {name: server.query(name).names for name in logs}
    tables = {"t": logs["t"]}
    if harm == "a half-written commit":
        logs["t"].path(2).write_text('{"add": {"pa')
    else:
        tables["other"] = {"location": logs["t"], "rowFilter": "nothing = 1"}
        logs["t"].commit(remove(logs["t"].files[0]))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of(tables, **SETTINGS)))
    assert run("rewrite", "--prune", folder=tmp_path).status == 1
    assert [mark.name for mark in stored(tmp_path, "marks")] == names["unshared"]


def as_earlier_releases_did():
    spec.CopySpec.stored_id = lambda self, id: id
    copying.parquet_writer = pq.ParquetWriter


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{"hideColumns": ["id"]}, {"rowFilter": "id > 0"}])
def test_earlier_copies_of_floats_and_times_are_made_again_under_their_ids(serve, tmp_path, policy):
    values = {"double": [4, float("nan"), 4], "timestamp": pa.array([1, 2, 3], UTC_TIME)}
    tables = {}
    for type, each in (values | {"long": [1, 2, 3]}).items():
        log = Log(tmp_path / type, protocol(), metadata(field("id", "long"), field("x", type)))
        log.commit(log.data("file", id=[1, 2, 3], x=each))
        tables[type] = {"location": log, **policy}
    earlier, now = (serve(tables, prepare=p, **SETTINGS) for p in (as_earlier_releases_did, None))
    for type in tables:
        (was,), (is_now,) = earlier.query(type).files, now.query(type).files
        assert was["id"] == is_now["id"]
        assert (was["name"] != is_now["name"]) == (type in values)
    content = requests.get(now.query("double").files[0]["url"]).content
    footer = pq.read_metadata(pa.BufferReader(content))
    assert footer.row_group(0).column(footer.num_columns - 1).statistics is None
