"""Streams and mirrors go on when a column is released or renamed."""

import json
import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.changing_columns import MASK_KEY, Orders
from tests.support.logs import CHANGE_FEED
from tests.support.rows import deltalake_rows, printed

pytestmark = pytest.mark.slow


def write(root, id):
    rows = pa.table({"id": [id], "currency": ["EUR"]})
    write_deltalake(root, rows, mode="append", configuration=CHANGE_FEED)


def delivered(command, name):
    assert command.status == 0, command.log
    return sorted((row["id"], row.get(name, "absent")) for row in printed(command))


@pytest.mark.parametrize("since", [0, 2, 4])
def test_a_stream_and_a_mirror_go_on_after_a_release(serve, drain, sync, mirror, tmp_path, since):
    """Version 2 is the last that they have read, and changes only the column that was hidden."""
    for id in range(2):
        write(root := tmp_path / "t", id)
    old = serve({"t": {"location": root, "columns": ["id"]}})
    assert delivered(drain(old), "currency") == [(0, "absent"), (1, "absent")]
    DeltaTable(root).update({"currency": "'USD'"})
    assert delivered(drain(old), "currency") == []
    sync(old)

    keys = {"columns": ["id", "currency"], "columnsSince": {"currency": since}}
    new = serve({"t": {"location": root, **keys}})
    assert delivered(drain(new), "currency") == []
    write(root, 3)
    write(root, 4)
    assert delivered(drain(new), "currency") == [(3, "EUR" if since < 4 else "absent"), (4, "EUR")]
    sync(new)
    assert deltalake_rows(mirror) == deltalake_rows(root)


def test_a_rollback_is_still_noticed_beside_a_release(serve, drain, tmp_path):
    write(root := tmp_path / "t", 0)
    shutil.copytree(root, tmp_path / "backup")
    write(root, 1)
    drain(serve({"t": {"location": root, "columns": ["id"]}}))
    write(tmp_path / "backup", 2)
    keys = {"columns": ["id", "currency"], "columnsSince": {"currency": 1}}
    stopped = drain(serve({"t": {"location": tmp_path / "backup", **keys}}))
    assert stopped.status == 1 and "rolled back" in stopped.log


def test_a_mirror_takes_a_snapshot_when_a_released_column_is_masked_anew(
    serve, sync, mirror, tmp_path
):
    write(root := tmp_path / "t", 0)
    write(root, 1)
    keys = {"location": root, "columnsSince": {"currency": 0}, "maskColumns": {"currency": "hash"}}
    for key in (MASK_KEY, MASK_KEY.upper()):
        said = sync(server := serve({"t": keys}, maskKey=key))
        assert deltalake_rows(mirror) == server.rows()
    assert "has a new schema" in said


@pytest.mark.parametrize("keys", [{}, {"columns": ["id", "amount"], "rowFilter": "amount > 0"}])
def test_a_stream_and_a_mirror_do_not_notice_a_rename(serve, drain, sync, mirror, tmp_path, keys):
    orders = Orders(tmp_path / "t")
    orders.append(1)
    old = serve({"t": {"location": orders, **keys}})
    assert delivered(drain(old), "amount") == [(1, 10)]
    sync(old)
    orders.append(2)
    orders.rename(amount="total")
    orders.append(3)
    keys = json.loads(json.dumps(keys).replace("amount", "total"))
    new = serve({"t": {"location": orders, "renameColumns": {"total": "amount"}, **keys}})
    assert delivered(drain(new), "amount") == [(2, 20), (3, 30)]
    assert "snapshot" not in sync(new)
    assert [row["amount"] for row in deltalake_rows(mirror)] == [10, 20, 30]
