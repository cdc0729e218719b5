"""What manifests and their lists say of partitions."""

from tests.support.gateway import Bucket, entries_of, loaded, records_in
from tests.support.logs import Log, field, metadata, protocol


def test_summaries_have_bounds_and_a_null_partition_has_counts(serve, tmp_path):
    columns = field("id", "long"), field("p", "integer"), field("q", "string")
    log = Log(tmp_path / "t", protocol(), metadata(*columns, partition_by=["p", "q"]))
    partitions = [{"p": "-1", "q": "b"}, {"p": "256", "q": "a"}, {"p": None, "q": "a"}]
    log.commit(*(log.data(f"{n}", values, id=[1, 2]) for n, values in enumerate(partitions)))
    server = serve({"t": log})
    bucket, table = Bucket(server), loaded(server)["metadata"]
    (manifest,) = records_in(bucket.get(table["snapshots"][-1]["manifest-list"]))
    assert [tuple(summary.values()) for summary in manifest["partitions"]] == [
        (True, False, b"\xff\xff\xff\xff", b"\x00\x01\x00\x00"),
        (False, False, b"a", b"b"),
    ]
    p = next(each["id"] for each in table["schemas"][0]["fields"] if each["name"] == "p")
    for file in entries_of(bucket, table["snapshots"][-1]):
        counts = [{"key": p, "value": 2}] if file["partition"]["p0"] is None else []
        assert file["value_counts"] == file["null_value_counts"] == counts
