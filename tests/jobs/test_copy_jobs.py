"""`serve` prepares and prunes copies by itself, and shows how that is going."""

import os
import re
import signal
import time
from functools import partial

import pytest
import requests

from sharing_server.config.files import ConfigFiles
from tests.support.administered import VIEWER
from tests.support.gateway import Bucket
from tests.support.pages import console_of
from tests.support.processes import eventually
from tests.support.tenants import JOBS, caught_up, job, write_recipient

pytestmark = pytest.mark.slow


def job_process(server):
    return int(eventually(lambda: re.findall(r"process (\d+) for the jobs", server.log))[-1])


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().split()[2] != "Z"
    except FileNotFoundError:
        return False


@pytest.fixture
def worked(tenants, work):
    """Serves, with `work` beside the server. That starts far sooner here than a child does."""

    def worked(**settings):
        server = tenants.serve(watchIntervalSeconds=0.05, **settings)
        server.worker = work(tenants.path)
        return server

    return worked


def test_serve_keeps_up_in_a_child_of_lower_priority_that_ends_with_it(tenants):
    tenants.append()
    server = tenants.serve(**JOBS)
    server.admin.get("/shares/s/schemas/d/tables/t/explain", recipient="r0")
    assert server.admin.items("/jobs") == []
    server.with_token("r0").query()
    caught_up(server, tenants.append())
    child = job_process(server)
    assert os.getpriority(os.PRIO_PROCESS, child) > os.getpriority(
        os.PRIO_PROCESS, server.process.pid
    )

    os.kill(child, signal.SIGKILL)
    caught_up(server, tenants.append())
    assert len(tenants.stored("*.pack")) == 3
    assert job_process(server) != child
    server.kill()
    eventually(lambda: not is_running(job_process(server)))


def test_without_a_database_the_records_are_in_state_dir(tenants, start):
    tenants.append()
    del tenants.config["admin"]
    tenants.save(rewriteLocation=None, **JOBS)
    start("serve", "-c", tenants.path, "--workers", 2).with_token("r0").query()
    tenants.append()
    state = tenants.folder / ".sharing-server"
    eventually(lambda: len([*state.glob("copies/v1/*/manifests/*.json")]) == 2, 90)
    assert [path.name for path in state.glob("*.sqlite")] == ["jobs.sqlite"]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"maskColumns": {"email": "hash"}},
        {"rowFilter": "tenant >= ${recipient.tenant}"},
        {"rowFilter": "id >= 0", "hideColumns": "email"},
    ],
)
def test_after_the_jobs_no_reader_has_anything_to_make(tenants, worked, keys):
    tenants.append()
    tenants.table |= keys
    write_recipient(
        tenants.folder / "recipients", "both", tenant=["t0", "t1"] if not keys else "t1"
    )
    server = worked()
    first = server.with_token("r0")
    first.query(), first.query(startingVersion=0), Bucket(first).listed()
    caught_up(server, 0)
    tenants.append(), tenants.update(), tenants.append()
    caught_up(server, 3)
    server.worker.stop()
    prepared = tenants.stored("*.p*")
    for name in ("r1", "r4", "both"):
        caller = server.with_token(name)
        assert caller.query().files and caller.query(startingVersion=1).files
        assert caller.changes(startingVersion=1).files and Bucket(caller).listed()
    assert tenants.stored("*.p*") == prepared


def test_a_table_that_nobody_has_read_lately_costs_nothing(tenants, worked):
    tenants.append()
    tenants.config["shares"][0]["schemas"][0]["tables"].append(
        tenants.table | {"name": "unread", "hideColumns": "email"}
    )
    server = worked(jobs={"enabled": False, "readWithin": "4s"})
    eventually(
        lambda: server.with_token("r0").query() and job(server, "copies:s.d.t").get("version") == 0
    )
    eventually(lambda: [each["id"] for each in server.admin.items("/jobs")] == ["pruning:all"])
    pruned(server)  # By then the worker has listed the jobs anew too.
    tenants.append()
    pruned(server)
    assert len(tenants.stored("*.pack")) == 1


def pruned(server):
    """Has the pruning job run from start to end."""
    eventually(lambda: job(server, "pruning:all").get("state") == "idle")
    server.admin.post("/jobs/pruning:all/run")
    eventually(lambda: job(server, "pruning:all")["state"] == "idle")


@pytest.mark.parametrize(
    "keys", [{"maskColumns": {"email": "hash"}}, {"rowFilter": "tenant >= ${recipient.tenant}"}]
)
@pytest.mark.parametrize("within", ["3d", "3s"])
def test_what_only_an_offboarded_recipient_needed_is_removed(tenants, worked, keys, within):
    def is_stored(content):
        try:
            return any(content in path.read_bytes() for path in tenants.stored())
        except FileNotFoundError:
            return True

    tenants.append()
    tenants.table |= keys
    server = worked(preSignedUrlTimeoutSeconds=2, jobs={"enabled": False, "readWithin": within})
    gone, kept = (
        eventually(
            lambda name=name: requests.get(server.with_token(name).query().files[0]["url"])
        ).content
        for name in ("r1", "r2")
    )
    assert is_stored(gone)
    if within == "3s":
        eventually(lambda: job(server, "pruning:all") and not job(server, "copies:s.d.t"))
    tenants.offboard(1)
    eventually(lambda: not is_stored(gone))
    assert is_stored(kept) or within == "3s"
    assert (
        eventually(lambda: requests.get(server.with_token("r2").query().files[0]["url"])).content
        == kept
    )


def test_packs_of_replaced_files_and_of_unshared_tables_are_removed(tenants, worked):
    tenants.append()
    server = worked(preSignedUrlTimeoutSeconds=1, metricsPort=0)
    server.with_token("r0").query()
    first = tenants.stored()
    caught_up(server, tenants.update())
    eventually(lambda: len(tenants.stored()) == 2 and not tenants.stored() & first)
    (pack,) = tenants.stored("*.pack")
    eventually(lambda: server.metric('sharing_stored_copies{table="s.d.t"}') == 1)
    assert server.metric("sharing_stored_copy_bytes") == pack.stat().st_size
    tenants.config["shares"][0]["schemas"][0]["tables"] = []
    tenants.save()
    eventually(lambda: not tenants.stored())


def test_many_newcomers_get_into_the_packs_of_a_hashed_table(tenants, worked):
    tenants.append(tenants=10)
    tenants.table["maskColumns"] = {"email": "hash"}
    server = worked()
    server.with_token("r0").query()
    for n in range(5, 10):
        tenants.onboard(n)
    eventually(lambda: len(tenants.stored("*.pack")) > 1)
    caught_up(server.settled(), 0)
    assert all(
        "/copies/" not in server.with_token(f"r{n}").query().files[0]["url"] for n in range(10)
    )


def test_a_failure_is_shown_is_retried_and_stops_no_other_job(tenants, worked):
    tenants.append()
    plain = {"name": "other", "location": str(tenants.log.root), "rowFilter": "id > 0"}
    tenants.config["shares"][0]["schemas"][0]["tables"].append(plain)
    server = worked(metricsPort=0)
    server.with_token("r0").query(), server.with_token("r0").query("other")
    caught_up(server, 0)
    os.kill(server.worker.process.pid, signal.SIGSTOP)
    earlier = {*tenants.root.glob("*.parquet")}
    tenants.append()
    (file,) = {*tenants.root.glob("*.parquet")} - earlier
    sound = file.read_bytes()
    file.write_bytes(b"x" * len(sound))
    os.kill(server.worker.process.pid, signal.SIGCONT)

    eventually(lambda: job(server, "copies:s.d.t")["failures"] > 1)
    status = job(server, "copies:s.d.t")
    assert (status["state"], status["version"], status["backlog"]) == ("failing", 0, 1)
    assert "corrupt" in status["lastError"] and file.name in status["lastError"]
    assert {each["table"] for each in server.admin.items("/jobs", failing="true")} == {"s.d.t"}
    assert server.metric('sharing_jobs{kind="copies",state="failing",table="s.d.t"}') == 1
    assert server.worker.log.count("The job copies:s.d.t failed") == 1
    tenants.log.commit(tenants.file(1, 13))
    caught_up(server, 3, ["copies"], "s.d.other")

    file.write_bytes(sound)
    server.admin.with_token(VIEWER).refusal(403, "POST", "/jobs/copies:s.d.t/run")
    server.admin.refusal(404, "POST", "/jobs/copies:s.d.nothing/run")
    server.admin.post("/jobs/copies:s.d.t/run")
    assert server.admin.items("/trail")[0]["action"] == "job.run"
    caught_up(server, 1)


def test_a_commit_that_stays_broken_holds_up_no_later_one(tenants, worked):
    tenants.append()
    server = worked()
    server.with_token("r0").query()
    caught_up(server, 0)
    os.kill(server.worker.process.pid, signal.SIGSTOP)
    earlier = {*tenants.root.glob("*.parquet")}
    tenants.append()
    (file,) = {*tenants.root.glob("*.parquet")} - earlier
    file.write_bytes(b"x" * file.stat().st_size)
    last = tenants.append()
    os.kill(server.worker.process.pid, signal.SIGCONT)
    caught_up(server, last, ["changes"])
    assert "version 1: A file of this table is corrupt" in job(server, "changes:s.d.t")["note"]
    assert len(tenants.stored("*.pack")) == 2


def test_one_refused_recipient_holds_up_no_other(tenants, worked):
    tenants.append()
    tenants.table["rowFilter"] = "amount = ${recipient.tenant}"
    write_recipient(tenants.folder / "recipients", "number", tenant="3")
    server = worked(metricsPort=0)
    server.with_token("number").query()
    server.with_token("r0").query().refusal(403)
    caught_up(server, tenants.append())
    assert "s.d.t for r0" in job(server, "copies:s.d.t")["note"]
    assert server.metric('sharing_policy_refusals_total{table="s.d.t"}') == 1
    pruned(server)
    assert len(tenants.stored("*.pack")) == 2


def test_lag_shows_though_no_worker_runs_and_no_label_names_a_recipient(tenants, worked):
    tenants.append()
    server = worked(metricsPort=0)
    server.with_token("r3").changes(startingVersion=0)
    caught_up(server, 0)
    server.worker.stop()
    started = time.time()
    tenants.append(), tenants.append()
    server.with_token("r4").changes(startingVersion=0)
    eventually(lambda: server.metric('sharing_stream_backlog_versions{table="s.d.t"}') == 2)
    eventually(
        lambda: server.metric('sharing_job_backlog_versions{kind="copies",table="s.d.t"}') == 2
    )
    for name in ("sharing_stream_lag_seconds", 'sharing_job_lag_seconds{kind="changes"'):
        assert 0 < server.metric(name) < time.time() - started + 0.1
    assert job(server, "copies:s.d.t")["state"] == "waiting"
    assert not re.search(r"\br[0-9]\b", server.metrics())
    tenants.offboard(3)
    eventually(lambda: server.metric("sharing_stream_backlog_versions") == 0)


def test_a_table_that_would_fill_a_replicas_folder_is_left_to_requests(tenants, worked):
    for _ in range(8):
        tenants.append(2000)
    tenants.table |= {"rowFilter": "id >= 0", "historyShared": False}
    server = worked(rewriteLocation=None, copyBytes="200KB")
    assert len(server.with_token("r0").query(limitHint=1).files) == 1
    caught_up(server, 7, ["copies"])
    assert "copyBytes" in job(server, "copies:s.d.t")["note"]
    assert len([*tenants.folder.glob(".sharing-server/copies/v1/*/copies/*")]) == 1


def test_the_console_shows_the_jobs_and_runs_one(tenants):
    tenants.append()
    server = tenants.serve()
    console = console_of(server)
    assert "nothing to keep up" in console.open("jobs").text
    server.with_token("r0").query()
    eventually(lambda: job(server, "copies:s.d.t"))
    page = console.open("jobs", search="copies")
    assert "copies:s.d.t" in page.text and "waiting" in page.text and "pruning" not in page.text
    assert "A worker will run it" in page.submit().text
    assert server.admin.items("/trail")[0]["subject"] == "copies:s.d.t"


def test_a_stream_that_only_polls_is_listed(tenants):
    version, server = tenants.append(), tenants.serve()
    server.with_token("r3").version(waitAfterVersion=version, timeoutSeconds=0)
    server.with_token("r4").version(waitAfterVersion="9" * 19, timeoutSeconds=0)
    tenants.append()
    (stream,) = eventually(lambda: server.admin.items("/streams", search="r3"))
    assert (stream["recipient"], stream["version"], stream["latestVersion"]) == ("r3", 0, 1)


def slow_to_give_the_files_state(flag):
    """To `prepare` a server: it makes a file, and waits as for a refresh until that is gone."""
    give = ConfigFiles.__getstate__

    def give_later(files):
        flag.touch()
        eventually(lambda: not flag.exists(), 90)
        return give(files)

    ConfigFiles.__getstate__ = give_later


def test_it_answers_and_can_be_stopped_while_the_jobs_process_starts(tenants, start):
    tenants.save(**JOBS)
    tenants.append()
    flag = tenants.folder / "starting"
    server = start("serve", "-c", tenants.path, prepare=partial(slow_to_give_the_files_state, flag))
    server.with_token("r0").query()
    eventually(flag.exists)
    assert server.with_token("r1").rows() == tenants.expected(1)
    server.process.terminate()
    eventually(lambda: "Stopping" in server.log)
    flag.unlink()
    assert server.wait() == 0
