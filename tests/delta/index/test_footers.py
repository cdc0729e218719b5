"""Each footer is read once, by whichever process comes first."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sharing_server.scan import footers
from tests.delta.index.miniature import files_in, truncate
from tests.support.gateway import Bucket, entries_of, loaded
from tests.support.logs import Log, add


def noting_footers(notes):
    read_footer = footers.read_footer

    def noted(folder, file):
        with open(notes, "a") as stream:
            print(file.name, file=stream)
        return read_footer(folder, file)

    footers.read_footer = noted


@pytest.mark.slow
def test_an_odd_file_is_found_among_many_and_no_footer_is_read_twice(serve, tmp_path, index):
    def read_by(server):
        notes.write_text("")
        entries = entries_of(Bucket(server), loaded(server)["metadata"]["snapshots"][-1])
        assert sum("-" in each["file_path"].rpartition("/")[2] for each in entries) == 1
        return notes.read_text().split()

    log, notes = Log(tmp_path / "t"), tmp_path / "notes"
    pq.write_table(pa.table({"id": [0]}), log.root / "odd", compression="brotli")
    odd = add("odd", {"numRecords": 1}, size=(log.root / "odd").stat().st_size)
    log.commit(odd, *(log.data(f"f{n}", id=[n]) for n in range(1009)))
    start = partial(serve, log, partial(noting_footers, notes))
    assert len(read_by(start())) == 1010
    log.append(1)
    assert read_by(start()) == ["2.parquet"]
    for path in files_in(index, "footers-*.arrow"):
        truncate(path)
    assert len(read_by(start())) == 1011
