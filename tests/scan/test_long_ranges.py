"""Pages of a range of many commits, each of which reads only its own."""

from functools import partial

import pytest

from tests.support.logs import Log, add, field, mapped, masked, metadata, protocol, remove
from tests.support.servers import DELTA, EITHER, PARQUET, pages

COMMITS = 130


def grow(log, count=COMMITS // 2):
    for _ in range(count):
        version = log.version + 1
        log.commit(*[add(f"{version}-{n}") for n in range(version % 4)] or [{"commitInfo": {}}])


def after_the_first_two(answers):
    """Every line but those that each page starts and ends with, without the URLs."""
    lines = [line for answer in answers for line in answer.lines[2:]]
    return [
        (kind, body.get("version"), body.get("id"))
        for line in lines
        for kind, body in line.items()
        if kind != "endStreamAction"
    ]


@pytest.mark.parametrize("capabilities", [PARQUET, DELTA, EITHER])
@pytest.mark.parametrize("size", [7, 1000])
@pytest.mark.slow
def test_pages_add_up_to_the_whole(serve, tmp_path, capabilities, size):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    grow(log), log.commit(metadata(field("id", "long"), field("n", "long"))), grow(log)
    server = serve({"t": log})
    for ask in (
        server.query,
        server.changes,
        partial(server.changes, includeHistoricalMetadata=True),
    ):
        whole = ask("t", capabilities, startingVersion=1)
        paged = pages(partial(ask, "t", capabilities), startingVersion=1, maxFiles=size)
        assert after_the_first_two(paged) == after_the_first_two([whole])
        assert all(page.lines[:2] == whole.lines[:2] and len(page.files) <= size for page in paged)


def test_a_page_reads_no_commit_far_from_it(serve, tmp_path):
    log = Log(tmp_path / "t")
    grow(log, COMMITS), log.checkpoint()
    log.path(100).write_text("damaged")
    server = serve({"t": log})
    answer = server.changes(startingVersion=1, maxFiles=20)
    for _ in range(3):
        assert len(answer.files) == 20
        answer = server.changes(
            startingVersion=1, maxFiles=20, pageToken=answer.end["nextPageToken"]
        )
    assert "corrupt" in server.changes(startingVersion=1).refusal()


def outcome(ask, **fields):
    """The files of the pages that came, and the refusal that ended them."""
    files, token = [], None
    while (answer := ask(startingVersion=1, maxFiles=30, pageToken=token, **fields)).status == 200:
        files += answer.files
        token = answer.end.get("nextPageToken")
        assert token, "every page came"
    return files, answer.refusal()


@pytest.mark.slow
def test_a_vector_far_into_the_range_is_still_applied(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    first = log.append(1, 2)
    grow(log, COMMITS), log.commit(remove(first), masked(first, log.vector([0])))
    paged = pages(serve({"t": log}).changes, startingVersion=1, maxFiles=30)
    assert all(page.lines[:2] == paged[0].lines[:2] for page in paged)
    assert paged[-1].files[-1]["kind"] == "remove"
    assert paged[-1].files[-1]["name"] != "1.parquet"


def test_a_feature_that_comes_and_goes_is_never_hidden(serve, tmp_path):
    log, by_name = Log(tmp_path / "t"), {"delta.columnMapping.mode": "name"}
    grow(log)
    log.commit(protocol("columnMapping"), metadata(mapped("id", "long", 1), configuration=by_name))
    log.commit(add("mapped"))
    log.commit(protocol(), metadata()), grow(log)
    files, refusal = outcome(partial(serve({"t": log}).query, "t", DELTA))
    assert ("neither end" in refusal, "mapped" in [f["name"] for f in files]) == (True, False)


def test_no_file_comes_under_a_schema_that_replaces_its_own(serve, tmp_path):
    log = Log(tmp_path / "t")
    grow(log, COMMITS), log.commit(metadata(field("id", "string")))
    files, refusal = outcome(serve({"t": log}).changes)
    assert (files, "schema was replaced" in refusal) == ([], True)
