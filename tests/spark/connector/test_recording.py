"""Has the real connector read across a restart, and with RECORD=1 saves the conversations."""

import json
import os

import pytest
import requests
from pyspark.errors import StreamingQueryException

from tests.spark.connector.recipient import Sink, SparkRecipient, both_formats, drained
from tests.spark.tables import SparkTable, collected
from tests.support.conversations import FOLDER, Orders, essentials, name_in, tokens_in
from tests.support.servers import TOKEN, Caller
from tests.support.web import StandIn

FEED = {"readChangeFeed": True}


class Recorder(StandIn):
    """Stands before a server, also for file URLs, and notes each step."""

    def __init__(self, log, serve):
        super().__init__()
        self.steps, self._log, self._serve, self._tokens = [], log, serve, {}
        self._backend = serve({"t": log})

    def restart(self):
        """The server is killed, and the table moves on before the next one starts."""
        self._backend.kill()
        self._log.go_on()
        self._backend = self._serve({"t": self._log})
        self.steps.append({"restart": True})

    def answer(self, request):
        url = f"http://127.0.0.1:{self._backend.port}{request.path}"
        reply = requests.request(request.command, url, headers=request.headers, data=request.body)
        if "/files/" in request.path:
            step = {
                "download": name_in(url),
                "from": int(request.headers["Range"][6:].split("-")[0]) > 0,
            }
        else:
            step = self._call(request) | {"reply": essentials(reply, self._log.root)}
            for key, token in tokens_in(reply).items():
                self._tokens[token] = f"<{key} of step {len(self.steps)}>"
        if "reply" in step or step not in self.steps[-8:]:
            self.steps.append(step)
        skipped = ("Transfer-Encoding", "Content-Encoding", "Content-Length")
        return (
            reply.status_code,
            reply.content,
            {k: v for k, v in reply.headers.items() if k not in skipped},
        )

    def _call(self, request):
        kept = ("delta-sharing-capabilities", "fileidhash", "content-type", "accept-encoding")
        headers = {k: v for k, v in request.headers.items() if k.lower() in kept}
        headers["User-Agent"] = request.headers["User-Agent"].split()[0]  # Not this machine's part.
        path, body = request.path.removeprefix("/delta-sharing"), request.body.decode()
        for token, label in self._tokens.items():
            path, body = path.replace(token, label), body.replace(token, label)
        return {"method": request.command, "path": path, "headers": headers, "body": body}


@pytest.fixture
def recording(spark, serve, tmp_path, format):
    log = Orders(tmp_path / "t", format)
    with Recorder(log, serve) as recorder:
        caller = Caller(f"{recorder.url}/delta-sharing", TOKEN, tmp_path)
        yield recorder, SparkRecipient(spark, caller, format), SparkTable(spark, log.root)


def save(recorder, name):
    if os.getenv("RECORD"):
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(s) + "\n" for s in recorder.steps))


@both_formats
def test_a_batch_read(recording, format):
    recorder, shared, table = recording
    before = collected(table.read())
    assert collected(shared.read()) == before
    recorder.restart()
    assert collected(shared.read().where("id > 6")) == collected(table.read().where("id > 6"))
    assert len(collected(shared.read().limit(1))) == 1
    with (
        table.configured("spark.delta.sharing.queryPagination.enabled", "true"),
        table.configured("spark.delta.sharing.maxFilesPerQueryRequest", "3"),
        table.configured("spark.delta.sharing.query.includeEndStreamAction", "true"),
    ):
        assert collected(shared.read(versionAsOf=2)) == before
        for options in ({}, {"startingVersion": 2, **FEED}):
            assert collected(shared.read(**options)) == collected(table.read(**options))
    save(recorder, f"batch-{format}")


@both_formats
@pytest.mark.parametrize(
    ("name", "options"), [("stream", {"skipChangeCommits": True}), ("changes", FEED)]
)
def test_a_stream_that_stops_in_the_middle_of_a_version(recording, format, name, options):
    recorder, shared, table = recording
    sink, snapshot = Sink(), drained(table, **options)

    def crash(batch):
        if batch == 1:
            raise RuntimeError("crashed")

    with pytest.raises(StreamingQueryException, match="crashed"):
        sink.drain(shared.stream(maxFilesPerTrigger=2, **options), after_batch=crash)
    recorder.restart()
    expected = sorted([*snapshot, *drained(table, startingVersion=3, **options)], key=repr)
    assert sink.drain(shared.stream(**options)) == expected
    save(recorder, f"{name}-{format}")
