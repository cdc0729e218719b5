"""One table's store, or one recipient's work, does not hold up the rest."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import requests
import yaml

from sharing_server import turns
from sharing_server.config import folder_watch
from sharing_server.config.files import ConfigFiles
from tests.support.logs import Log
from tests.support.processes import eventually
from tests.support.servers import config_of


def test_a_store_that_hangs(serve, tmp_path):
    """It is first in the config, so the server meets it as it warms its tables too."""
    (log := Log(tmp_path / "t")).append(1)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(12) as pool:
        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        env |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_REGION": "us-east-1"}
        tables = {f"hung{n}": f"s3://lake/{n}" for n in range(3)} | {"t": log}
        server = serve(tables, env, limits={"queries": 2, "queueSeconds": 0}, warmTables=True)
        assert requests.get(f"http://127.0.0.1:{server.port}/readyz").ok
        waiting = [pool.submit(server.query, f"hung{n % 3}") for n in range(12)]
        eventually(lambda: sum(each.done() for each in waiting) == 6)
        assert {each.result().status for each in waiting if each.done()} == {429}
        assert server.query().names == ["1.parquet"]
        assert sum(each.done() for each in waiting) == 6
        server.kill()


def test_tables_are_loaded_before_their_first_query(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1)
    server = serve({"missing": tmp_path / "none", "t": log}, warmTables=True, metricsPort=0)
    eventually(lambda: "Loaded 1 tables" in server.log)
    assert "There is no Delta table" in server.log
    eventually(lambda: server.metric("sharing_cache_bytes") > 0)


def test_long_work_stands_aside_only_for_others_and_only_for_a_while(monkeypatch):
    def takes_its_turn(owner):
        def work():
            turns.recipient_at_work.set(owner)
            turns._thread.worked = 100
            with turns.turn():
                taken.set()

        taken = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        return taken

    monkeypatch.setattr(turns, "_SHORT_SECONDS", 100)
    monkeypatch.setattr(turns, "_LONGEST_PAUSE_SECONDS", 100)
    with turns.request_of("small"):
        other = takes_its_turn("bulk")
        assert takes_its_turn("small").wait(30)
        monkeypatch.setattr(turns, "_LONGEST_PAUSE_SECONDS", 0.001)
        assert takes_its_turn("bulk").wait(30)
        assert not other.is_set()
    assert other.wait(30)


def test_a_look_at_many_recipients_is_cheap_and_misses_nothing(tmp_path, monkeypatch):
    def write(name, share):
        (tmp_path / f"recipients/{name}.yaml").write_text(f"version: 1\nshares: [{share}]")

    def looks_until(condition):
        return next(count for count in range(1, 50) if files.refresh() and condition())

    monkeypatch.setattr(folder_watch, "_FILES_PER_LOOK", 5)
    monkeypatch.setattr(folder_watch, "_COARSEST_CLOCK_SECONDS", 0)
    (tmp_path / "recipients").mkdir()
    for number in range(30):
        write(f"r{number}", "s")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_of({})))
    files, looked_at, stamp = ConfigFiles.open(tmp_path / "config.yaml"), [], folder_watch._stamp
    files.refresh()
    monkeypatch.setattr(folder_watch, "_stamp", lambda path: looked_at.append(path) or stamp(path))
    assert (files.refresh(), len(looked_at)) == (False, 7)

    write("r17", "other")
    assert looks_until(lambda: files.recipients["r17"].shares == ("other",)) <= 30 / 5 + 1
    (tmp_path / "recipients/r3.yaml").unlink()
    assert looks_until(lambda: "r3" not in files.recipients) == 1
    write("new", "s")
    assert looks_until(lambda: "new" in files.recipients) == 2
