"""Tenants' slices of one file lie in one pack, of which each gets only its own bytes."""

import io
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import write_deltalake

from sharing_server.errors import LaterFormat
from sharing_server.follow import changes
from sharing_server.rewrite import packing, slice_sorting
from sharing_server.rewrite.pack_index import PackedSlice, PackIndex
from sharing_server.scan.pack_planner import PackPlanner
from tests.support.leaks import all_obtainable
from tests.support.rows import column
from tests.support.servers import DELTA
from tests.support.tenants import write_recipient

slow = pytest.mark.slow


def without_packs():
    async def members(self, spec):
        return None

    PackPlanner.members = members


def serve_without_packs(tenants, start, **settings):
    tenants.save(**settings)
    return start("serve", "-c", tenants.path, prepare=without_packs)


def files_of(caller, **asked):
    """Each file's id with its size, its statistics and its bytes."""
    answer = caller.changes(**asked) if asked else caller.query()
    return {
        file["id"]: (file["size"], file.get("stats"), requests.get(file["url"]).content)
        for file in answer.files
    }


def test_a_follower_of_changes_has_no_snapshot_packed(tenants):
    tenants.append()
    version = tenants.update()
    url = tenants.serve().with_token("r0").url()
    (batch,) = changes(url, starting_version=version, available_now=True)
    assert batch.rows.read_all()["tenant"].unique().to_pylist() == ["t0"]
    assert len(tenants.stored("*.pack")) == len([*tenants.root.glob("_change_data/*")]) == 1


def test_a_file_is_two_objects_however_many_tenants_read_it(tenants):
    tenants.append(), tenants.append()
    server = tenants.serve()
    assert server.with_token("r0").rows() == tenants.expected(0) != []
    stored = tenants.stored()
    assert sorted(path.suffix for path in stored) == [".json", ".json", ".pack", ".pack"]
    tenants.onboard(5), tenants.onboard(99)
    server.settled()
    for n in (1, 5, 99):
        assert server.with_token(f"r{n}").rows() == tenants.expected(n)
    assert tenants.stored() == stored


@slow
@pytest.mark.parametrize(
    "keys", [{}, {"maskColumns": {"email": "hash"}}, {"hideColumns": "tenant"}]
)
def test_a_slice_has_the_id_and_the_bytes_of_a_copy_of_its_own(tenants, start, keys):
    """Tenant 0 has several row groups, and tenant 3 is too large for a pack."""
    random, count = Random(1), 150_000
    owners = random.choices(["t0", "t1", "t2", "t3", None], [22, 3, 0.01, 74, 1], k=count)
    ids = range(count)
    rows = {
        "id": ids,
        "tenant": owners,
        "email": [None if o == "t1" and n % 9 == 0 else f"{n}@{o}" for n, o in enumerate(owners)],
        "long": ["x" * (60 + n % 6) for n in ids],
        "amount": [n / 3 for n in ids],
        "price": pa.array([Decimal(n) / 100 for n in ids], pa.decimal128(9, 2)),
        "day": pa.array([n * 25 for n in ids], pa.date32()),
        "at": [datetime.fromtimestamp(n + 0.000_5, UTC) for n in ids],
        "a.b": [n % 2 == 0 for n in ids],
        "nested": [{"tags": [n] if n % 5 else None} for n in ids],
    }
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(tenants.root, pa.table(rows), configuration=feed)
    tenants.update("id % 500 = 0")
    tenants.table |= keys
    packed = tenants.serve()
    separate = serve_without_packs(tenants, start, rewriteLocation="separate")
    for name in ("r0", "r1", "r2", "r3", "r4"):
        for asked in ({}, {"startingVersion": 1}):
            ours, theirs = (files_of(s.with_token(name), **asked) for s in (packed, separate))
            assert ours == theirs, name
    urls = {n: packed.with_token(f"r{n}").query().files[0]["url"] for n in (0, 1, 3)}
    assert [n for n, url in urls.items() if "/copies/" in url] == [3]
    assert pq.read_metadata(io.BytesIO(requests.get(urls[0]).content)).num_row_groups > 1


@slow
@pytest.mark.parametrize(
    ("sql", "properties", "ids", "is_packed"),
    [
        ("n = ${recipient.a}", {"a": "+01"}, [1, 4], True),
        ("n IN (${recipient.a}) AND id > 1", {"a": "1"}, [4], True),
        ("n = ${recipient.a}", {"a": "300"}, [], True),
        ("price = ${recipient.a}", {"a": "1.5"}, [1, 4], True),
        ("price = ${recipient.a}", {"a": "1.501"}, [], True),
        ("day = ${recipient.a}", {"a": "2020-01-02"}, [1, 4], True),
        ("lower(s) = ${recipient.a}", {"a": "ab"}, [0, 1], True),
        ("s = ${recipient.a} AND u = ${recipient.b}", {"a": "a", "b": "bc"}, [2], True),
        ("inner.k = ${recipient.a}", {"a": "1"}, [1], True),
        ("part = ${recipient.a}", {"a": "p"}, [0, 1, 2, 3, 4], True),
        ("n = ${recipient.a}", {"a": ["0", "1"]}, [0, 1, 4], False),
        ("n = ${recipient.a} OR id = 2", {"a": "0"}, [0, 2], False),
        ("n >= ${recipient.a}", {"a": "1"}, [1, 2, 4], False),
        ("n = ${recipient.a} AND id > ${recipient.b}", {"a": "1", "b": "1"}, [4], False),
    ],
)
def test_each_form_of_filter_keeps_its_rows(tenants, sql, properties, ids, is_packed):
    numbers = [0, 1, 2, None, 1]
    rows = {
        "id": [0, 1, 2, 3, 4],
        "n": pa.array(numbers, pa.int8()),
        "price": pa.array([n and Decimal("1.5") * n for n in numbers], pa.decimal128(5, 2)),
        "day": [None if n is None else date(2020, 1, 1 + n) for n in numbers],
        "s": ["ab", "AB", "a", None, ""],
        "u": ["c", "c", "bc", "bc", "abc"],
        "inner": [{"k": 0}, {"k": 1}, None, {"k": None}, {"k": 4}],
        "part": ["p"] * 5,
    }
    write_deltalake(tenants.root, pa.table(rows), partition_by="part")
    write_recipient(tenants.folder / "recipients", "one", **properties)
    tenants.table["rowFilter"] = sql
    assert column(tenants.serve().with_token("one").rows()) == ids
    assert bool(tenants.stored("*.parquet")) != is_packed


@slow
@pytest.mark.parametrize("keys", [{}, {"maskColumns": {"id": "hash"}}])
def test_no_door_gives_a_byte_of_another_slice(tenants, keys):
    tenants.append(), tenants.update(), tenants.append()
    tenants.table |= keys
    found = all_obtainable(tenants.serve().with_token("r2"), [0, 1, 2])
    assert set(re.findall(rb"only-for-(t\d)", found)) == {b"t2"}
    assert b".pack" not in found
    assert tenants.stored("*.pack")


def test_no_url_or_range_reaches_past_a_slice(tenants):
    tenants.append()
    server = tenants.serve()
    mine, theirs = (server.with_token(name).query().files[0] for name in ("r2", "r3"))
    url, size = mine["url"], mine["size"]
    whole = requests.get(url).content
    assert len(whole) == size == int(requests.head(url).headers["Content-Length"])
    for asked, expected in (("4-999999", whole[4:]), ("-999999", whole), ("-8", whole[-8:])):
        reply = requests.get(url, headers={"Range": f"bytes={asked}"})
        assert (reply.content, reply.headers["Content-Range"].rpartition("/")[2]) == (
            expected,
            str(size),
        )
    past = requests.get(url, headers={"Range": f"bytes={size}-"})
    assert (past.status_code, past.headers["Content-Range"]) == (416, f"bytes */{size}")

    (pack,) = tenants.stored("*.pack")
    before, _, _ = url.partition("/s/d/t/")
    others = [
        theirs["url"].partition("?")[0],
        f"{before}/s/d/t/1/{pack.relative_to(tenants.folder / 'copies')}",
    ]
    assert {requests.get(f"{other}?{urlsplit(url).query}").status_code for other in others} == {403}


@slow
def test_a_tenant_sees_the_same_whatever_the_others_have(tenants):
    """The two tables differ only in other tenants' rows, and so in their packs' offsets."""

    def seen(others):
        tenants.table["location"] = str(root := tenants.folder / f"with-{others}")
        owners = [f"o{n}" for n in range(others)] + ["t1"] * 3
        write_deltalake(root, pa.table({"tenant": owners, "id": [*range(-others, 3)]}))
        (file,) = tenants.serve().with_token("r1").query().files
        reply = requests.get(file["url"])
        headers = {k: v for k, v in reply.headers.items() if k not in ("Date", "X-Request-Id")}
        _pack, key, digests = file["name"].split("-")
        fields = parse_qs(urlsplit(file["url"]).query).keys()
        return file["size"], file["stats"], reply.content, headers, key, digests[:16], fields

    assert seen(1) == seen(50)


@slow
def test_a_slice_that_cannot_be_written_fails_no_other_tenant(tenants, start):
    tenants.append()
    tenants.save()
    server = start("serve", "-c", tenants.path, prepare=cannot_write_t1)
    for n in range(5):
        assert server.with_token(f"r{n}").rows() == tenants.expected(n)


def cannot_write_t1():
    encoded = packing._SliceWriter._encoded

    def encode(self, rows, groups):
        if rows["tenant"][0].as_py() == "t1":
            raise pa.ArrowInvalid("a value of t1")
        return encoded(self, rows, groups)

    packing._SliceWriter._encoded = encode


def with_small_buckets():
    slice_sorting._BUCKET_BYTES, slice_sorting._LARGEST_BUCKET_BYTES = 600, 2200


def with_few_slices():
    slice_sorting.MOST_SLICES = 3


@slow
@pytest.mark.parametrize("prepare", [with_small_buckets, with_few_slices])
def test_past_a_packs_limits_the_rows_are_the_same(tenants, start, prepare):
    tenants.append(20), tenants.append(40), tenants.append(100)
    server = start("serve", "-c", tenants.path, prepare=prepare)
    for n in range(5):
        assert server.with_token(f"r{n}").rows() == tenants.expected(n)
    assert tenants.stored("*.parquet")


@slow
def test_copies_that_exist_go_on_being_used(tenants, start):
    tenants.append()
    before = serve_without_packs(tenants, start)
    names = [before.with_token(f"r{n}").query().names for n in range(5)]
    stored = tenants.stored()
    assert tenants.run("rewrite", "-c", tenants.path).status == 0
    assert (
        "Kept 5 copies and removed 0. 0 are"
        in tenants.run("rewrite", "-c", tenants.path, "--prune").output
    )
    after = tenants.serve()
    assert [after.with_token(f"r{n}").query().names for n in range(5)] == names
    assert tenants.stored() == stored


@slow
def test_a_table_too_large_to_pack_whole_still_gives_one_tenant_its_rows(tenants):
    tenants.append(30_000, tenants=500)
    server = tenants.serve(rewriteLocation=None, copyBytes="200KB")
    assert server.with_token("r1").rows() == tenants.expected(1)


@slow
@pytest.mark.parametrize(
    ("first", "second"), [(None, None), (None, without_packs), (without_packs, None)]
)
def test_a_replica_with_its_own_folder_serves_anothers_url(tenants, start, first, second):
    tenants.append(), tenants.update()
    tenants.save(rewriteLocation=None, signingKeys=["s" * 32])
    a, b = (
        start("serve", "-c", tenants.path, "--state-dir", name, prepare=prepare)
        for name, prepare in (("a", first), ("b", second))
    )
    caller = a.with_token("r0")
    files = [*caller.query().files, *caller.changes(startingVersion=1).files]
    assert len(files) == 2
    for url in (file["url"] for file in files):
        assert (
            requests.get(url.replace(a.endpoint, b.endpoint)).content == requests.get(url).content
        )


@slow
def test_hashes_differ_by_recipient_and_a_newcomer_gets_its_own(tenants):
    tenants.append()
    tenants.table["maskColumns"] = {"email": "hash"}
    write_recipient(tenants.folder / "recipients", "twin", tenant="t1")
    server = tenants.serve()
    hashes = [column(server.with_token(name).rows(), "email") for name in ("r1", "twin")]
    assert len(tenants.stored()) == 2
    write_recipient(tenants.folder / "recipients", "late", tenant="t1")
    hashes.append(column(server.settled().with_token("late").rows(), "email"))
    assert len({hash for own in hashes for hash in own}) == 3 * len(tenants.expected(1))
    assert b"only-for" not in b"".join(path.read_bytes() for path in tenants.stored())


@slow
def test_updates_of_hidden_values_are_left_out_without_an_object_for_each_tenant(tenants):
    tenants.append()
    tenants.update(
        "id < 12", email="'x'", amount="CASE WHEN id IN (1, 2, 8) THEN -1 ELSE amount END"
    )
    tenants.table["hideColumns"] = ["email"]
    server = tenants.serve()
    changed = [column(server.with_token(f"r{n}").change_rows(starting_version=1)) for n in range(5)]
    assert changed == [[], [1, 1], [2, 2, 8, 8], [], []]
    assert len(tenants.stored("*.parquet")) == 1  # Only tenant 1 has updates of both kinds.
    assert len(tenants.stored()) == 4


@slow
def test_vacuum_and_purge_reach_packs(tenants):
    def holds(email):
        files = (part for pack in tenants.stored("*.pack") for part in slices_in(pack))
        return any(email in part["email"].to_pylist() for part in files)

    def forget(id):
        tenants.delta.delete(f"id = {id}")
        tenants.delta.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)

    tenants.append()
    server = tenants.serve()
    caller = server.with_token("r0")
    url = caller.query().files[0]["url"]
    assert holds("1@only-for-t1.example")
    forget(1)
    assert "vacuumed" in caller.query(version=0).refusal()
    assert not holds("1@only-for-t1.example")
    assert requests.get(url).status_code == 404

    url = caller.query().files[0]["url"]
    assert holds("2@only-for-t2.example")
    forget(2)
    current = caller.query().files[0]["url"]
    report = json.loads(tenants.run("purge", "s.d.t", "-c", tenants.path, "--json").output)
    assert (report["removed"]["copies"], report["keptCopies"]) == (1, 1)
    assert not holds("2@only-for-t2.example")
    assert [requests.get(each).status_code for each in (url, current)] == [404, 200]


def slices_in(pack):
    parts = re.findall(rb"PAR1.*?PAR1", pack.read_bytes(), re.DOTALL)
    return [pq.read_table(io.BytesIO(part)) for part in parts]


@slow
def test_a_damaged_pack_is_refused_and_a_lost_one_made_again(tenants):
    tenants.append()
    tenants.serve().with_token("r0").query()
    (pack,) = tenants.stored("*.pack")
    pack.write_bytes(pack.read_bytes()[:-3])
    caller = tenants.serve().with_token("r1")
    assert "corrupt" in caller.query("t", DELTA).refusal()
    pack.unlink()
    assert caller.rows() == tenants.expected(1)


def test_no_changed_bit_of_an_index_goes_unnoticed():
    slices = {f"key{n}": PackedSlice(100 * n, 100, 1, "ab", None) for n in range(3)}
    index = PackIndex.of(slices, names_all_values=True).encoded()
    assert PackIndex.parse(index).find("key2") == slices["key2"]
    for bit in range(8 * len(index)):
        damaged = (int.from_bytes(index) ^ 1 << bit).to_bytes(len(index))
        with pytest.raises((ValueError, LaterFormat), match=r"index|pack"):
            PackIndex.parse(damaged)
