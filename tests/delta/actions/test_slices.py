"""A batch may be a slice of a larger one, and Arrow's kernels have got slices wrong."""

import pyarrow as pa

from sharing_server.delta.actions.file_batch import ACTION_FIELDS, FileBatch, Kind
from sharing_server.storage.location import Location
from tests.support.logs import CHANGE_FEED, Log, add, masked, metadata, protocol, remove


def test_actions_from_the_middle_of_a_checkpoint(tmp_path):
    log = Log(tmp_path / "t")
    files = [add("x" * n, {"numRecords": n}, {"day": "d" * n}) for n in range(1, 9)]
    files[2:6] = (
        masked(f, log.vector(range(n + 1), "iu"[n % 2])) for n, f in enumerate(files[2:6])
    )
    actions = [file["add"] for file in files]

    def rows(structs):
        columns = dict(zip(ACTION_FIELDS, structs.flatten(), strict=True))
        kinds = pa.array([Kind.ADD] * len(structs), pa.int8())
        return FileBatch.from_actions(kinds, columns, Location.parse("/t")).rows.to_pylist()

    structs = pa.array(actions, pa.struct(ACTION_FIELDS))
    assert rows(structs[3:7]) == rows(structs)[3:7]


def test_a_changed_vector_among_commits_that_are_parsed_together(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(configuration=CHANGE_FEED))
    log.append(0)
    file = log.append(1, 2, 3)
    log.commit(remove(file), masked(file, log.vector([1])))
    log.append(4)
    server = serve({"t": log}, rewriteLocation="copies")
    rows = server.change_rows(starting_version=3, ending_version=3, use_delta_format=False)
    assert [(row["_change_type"], row["id"]) for row in rows] == [("delete", 2)]
