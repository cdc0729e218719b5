"""The bounds that manifests give to strings."""

from tests.support.gateway import Bucket, entries_of, loaded
from tests.support.logs import Log, add, field, metadata, protocol

LAST = "\U0010ffff"


def test_an_upper_bound_is_above_all_that_a_maximum_may_have_been_cut_from(serve, tmp_path):
    cut = ["x" * 31 + end for end in ("a", "~", "é", "ÿ", "\ud7ff", "\uffff", "😀")]
    cut += ["b\x7f", f"c{LAST}"]
    maxima = [*cut, LAST, "tenant1"]
    log, files = Log(tmp_path / "t", protocol(), metadata(field("s", "string"))), []
    for rows, text in enumerate(maxima, 1):
        size = log.data(f"{rows}", s=[text] * rows)["add"]["size"]
        stats = {"numRecords": rows, "minValues": {"s": ""}, "maxValues": {"s": text}}
        files.append(add(f"{rows}", stats, size=size))
    log.commit(*files)
    server = serve({"t": log})
    entries = entries_of(Bucket(server), loaded(server)["metadata"]["snapshots"][-1])
    bounds = {
        maxima[entry["record_count"] - 1]: pair["value"].decode()
        for entry in entries
        for pair in entry["upper_bounds"]
    }
    assert set(maxima) - set(bounds) == {LAST}
    assert all(bounds[text] > text + LAST * 9 for text in cut)
    assert bounds["tenant1"] == "tenant1" + 2 * LAST
