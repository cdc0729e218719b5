"""`purge --prove` also finds a value in a folder's name, cut short, or compressed."""

import bz2
import gzip
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.erasure import ADA, erase, found, prove
from tests.support.logs import CHANGE_FEED

pytestmark = pytest.mark.slow
BY_EMAIL = f"email = '{ADA}'"
PEOPLE = pa.table({"id": [1, 17], "email": ["zoe@example.com", ADA], "land": ["de", "de"]})


def test_a_partition_folder_that_a_vacuum_has_emptied(serve, tmp_path):
    root = tmp_path / "t"
    write_deltalake(root, PEOPLE, partition_by=["land", "email"], configuration=CHANGE_FEED)
    serve({"t": root})
    erase(root, "id = 17")
    done = prove(tmp_path, BY_EMAIL)
    assert found(done) == {f"{root}/{at}land=*/email=*/": "is" for at in ("", "_change_data/")}
    assert "ada" not in json.dumps(done).replace(str(tmp_path), "")
    for folder in [*root.rglob("email=ada*")]:
        folder.rmdir()
    assert not found(prove(tmp_path, f"{BY_EMAIL} OR (land = 'de' AND id = 17)"))


@pytest.mark.parametrize("others", ["z", "a" * 70 + "z"], ids=["its own", "shared"])
def test_a_bound_that_deltalake_has_cut(serve, tmp_path, others):
    long, root = "a" * 70 + "@example.com", tmp_path / "t"
    write_deltalake(root, pa.table({"id": [17, 1], "email": [long, others]}))
    (table := DeltaTable(root)).delete("id = 17")
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    serve({"t": root})
    first = root / f"_delta_log/{0:020}.json"
    assert long not in first.read_text()
    names = found(prove(tmp_path, f"email = '{long}'"))
    assert names.get(str(first)) == ("names" if others == "z" else None)
    assert bool(names) == (others == "z")


def test_compressed_files_and_floats(serve, tmp_path):
    root, text = tmp_path / "t", f"17,{ADA}\n".encode() * 50
    write_deltalake(root, pa.table({"email": ["x"], "score": pa.array([0.1], pa.float32())}))
    (original,) = root.glob("*.parquet")
    serve({"t": root})
    assert found(prove(tmp_path, "score IN (0.1, 7)"))[str(original)] == "holds"

    files = {"gz": gzip.compress(text), "bz2": bz2.compress(text)}
    files |= {codec: pa.compress(text, codec, asbytes=True) for codec in ("zstd", "lz4")}
    expected = {str(root / name): "has the value" for name in files}
    files |= {"cut": gzip.compress(b"nobody" * 99)[:-12], "other": gzip.compress(b"nobody")}
    for name, content in files.items():
        (root / name).write_bytes(content)
    with zipfile.ZipFile(root / "book", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet", text)
    expected |= {str(root / name): "cannot" for name in ("cut", "book")}
    assert found(prove(tmp_path, BY_EMAIL)) == expected


def test_files_that_are_named_after_the_person(serve, tmp_path):
    write_deltalake(root := tmp_path / "t", PEOPLE)
    serve({"t": root})
    erase(root, "id = 17")
    (root / "ada%40example.com").mkdir()
    for name in ("for-Ada@example.com.parquet", "ada%40example.com/a.parquet"):
        pq.write_table(PEOPLE, root / name)
    done = prove(tmp_path, BY_EMAIL)
    assert found(done) == {f"{root}/for-*.parquet": "holds", f"{root}/*/a.parquet": "holds"}
    assert done["warnings"] and "example.com" not in json.dumps(done)
