"""Copies are planned a few files at a time, and that changes no answer."""

import shutil
from functools import partial

import pytest
import requests

from sharing_server.delta import changes
from sharing_server.delta.actions import batch_parts
from sharing_server.delta.log import delta_log, large_commit
from sharing_server.scan import copied_changes, copy_sources, range_pages, runs
from tests.support.holding import held_while
from tests.support.logs import Log, cdc, field, masked, metadata, protocol, remove
from tests.support.processes import eventually
from tests.support.rows import column
from tests.support.servers import DELTA, PARQUET, pages

POLICIES = {
    "plain": {},
    "hidden": {"hideColumns": ["secret"]},
    "filtered": {"rowFilter": "id >= 40"},
    "sliced": {"partitionFilter": {"p": "1"}, "maskColumns": {"secret": "blank"}},
    "trimmed": {"purgeDeletedRows": True},
}


def in_miniature(notes=None):
    """Makes a few dozen files take every path that millions do, and notes each run's size."""
    runs.FILES_PER_RUN = copy_sources.FILES_PER_RUN = copied_changes.FILES_PER_RUN = 4
    changes.BATCH_ROWS = range_pages.BATCH_ROWS = 5
    batch_parts._ROWS_WORTH_SPILLING = 3
    delta_log.LARGE_COMMIT_BYTES, delta_log._BULK_BYTES = 1500, 0
    large_commit._READ_BYTES = 1200
    copied = copy_sources.CopySource.copied

    def noted(source, batches, share=None):
        with open(notes, "a") as file:
            print(sum(len(files) for files, _ in batches), file=file)
        return copied(source, batches, share)

    if notes:
        copy_sources.CopySource.copied = noted


@pytest.fixture
def log(tmp_path):
    """A large commit, small ones, a large one of deletion vectors, a change feed and removes."""
    columns = field("id", "long"), field("secret", "string"), field("p", "integer")
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(*columns, partition_by=["p"]))

    def file(n, **more):
        return log.data(
            f"f{n}", {"p": str(n % 2)}, id=[10 * n, 10 * n + 1], secret=["a", "b"], **more
        )

    log.file, files = file, [*map(file, range(18))]
    log.commit(*files[:14])
    log.commit(*files[14:16]), log.commit(*files[16:])
    log.commit(*map(remove, files[:9]), *(masked(f, log.vector([0])) for f in files[:9]))
    updates = (file(n, _change_type=["update_preimage", "insert"]) for n in range(20, 26))
    log.commit(*map(cdc, updates), file(26))
    log.commit(*map(remove, files[10:]))
    return log


def said(*answers):
    """What some pages say of their files, but for the server's address."""
    keys = ("id", "kind", "name", "size", "version", "partitionValues", "stats")
    return [
        [*map(file.get, keys), file.get("deletionVector", {}).get("cardinality")]
        for answer in answers
        for file in answer.files
    ]


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
def test_every_answer_is_that_of_planning_all_at_once(serve, log, policy):
    tables = {"t": {"location": log, **POLICIES[policy]}}
    usual, small = (
        serve(tables, prepare=prepare, rewriteLocation="copies") for prepare in (None, in_miniature)
    )
    hint = {"predicateHints": ["id > 50"]}
    for format in (PARQUET, DELTA):

        def answers(server, format=format):
            query, feed = (partial(ask, "t", format) for ask in (server.query, server.changes))
            for fields in ({}, {"version": 4}, {"version": 4, **hint}, {"limitHint": 9}):
                yield sorted(said(query(**fields)), key=str)
                yield said(*pages(query, maxFiles=5, **fields))
            for ask in (query, feed):
                yield said(ask(startingVersion=0))
                yield said(*pages(ask, startingVersion=1, maxFiles=3))

        expected = [*answers(usual)]
        assert all(expected)
        assert [*answers(small)] == expected
    assert small.rows(version=4) == usual.rows(version=4)


@pytest.fixture
def hidden(serve, log, tmp_path):
    """Serves the table under a policy. `runs()` gives the sizes of those since its last call."""

    def hidden(prepare=None, **settings):
        def runs():
            sizes = [*map(int, notes.read_text().split())]
            notes.write_text("")
            return sizes

        notes = tmp_path / "runs"
        prepare = partial(all_of, partial(in_miniature, notes), prepare)
        server = serve({"t": {"location": log, **POLICIES["hidden"]}}, prepare=prepare, **settings)
        server.runs = runs
        return server

    return hidden


def all_of(*steps):
    for step in filter(None, steps):
        step()


def test_a_run_is_planned_once_and_a_commit_costs_only_its_own(hidden, log):
    server = hidden()
    assert len(server.query().files) == 11
    assert sum(sizes := server.runs()) == 11 and max(sizes) <= 4
    assert (len(server.query().files), server.runs()) == (11, [])
    log.commit(log.file(30))
    assert len(server.query().files) == 12
    assert sum(server.runs()) < 11


def test_runs_are_planned_again_once_their_copies_are_gone(hidden, tmp_path):
    server = hidden(rewriteLocation="copies")
    rows = server.rows()
    shutil.rmtree(tmp_path / "copies")
    assert server.rows() == rows


@pytest.mark.slow
def test_the_work_goes_on_after_its_request_gives_up(hidden, tmp_path):
    (flag := tmp_path / "held").touch()
    hold = partial(held_while, flag, "sharing_server.rewrite.rewriter.make_copies")
    server = hidden(hold, rewriteLocation="copies", rewriteWaitSeconds=0.1)
    assert "0% are ready" in server.query().refusal(503)
    flag.unlink()
    eventually(lambda: len([*tmp_path.glob("copies/*/*/manifests/*.json")]) == 11)
    answer = eventually(lambda: (found := server.query()).status == 200 and found)
    assert {requests.get(file["url"]).status_code for file in answer.files} == {200}
    assert column(server.rows())[:3] == [1, 11, 21]


def test_copies_that_could_never_fit_together_are_refused(hidden):
    assert "raise copyBytes" in hidden(copyBytes=3000).query().text
