"""`maskColumns`."""

import hmac
import json
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from sharing_server.delta.schema.columns import Column
from sharing_server.rewrite.masking import masked
from sharing_server.rows.raw_values import date_text, time_text
from tests.support.features import SECRET
from tests.support.leaks import all_obtainable
from tests.support.logs import CHANGE_FEED, Log, field, mapped, metadata, protocol
from tests.support.processes import eventually, run
from tests.support.rows import column, rows_of

KEY = "k" * 32
both_formats = pytest.mark.parametrize("use_delta_format", [False, True])


@pytest.fixture
def serve(serve):
    return lambda tables: serve(tables, rewriteLocation="copies", maskKey=KEY)


def hashed(value, recipient="default", key=KEY):
    """As the manual gives it."""
    own = hmac.digest(key.encode(), f"sharing-server mask 1\n{recipient}".encode(), "sha256")
    data = value if isinstance(value, bytes) else str(value).encode()
    return hmac.digest(own, data, "sha256").hex()


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


CASES = [
    ("hash", ["a@b.example", "", "é" * 99], [hashed("a@b.example"), hashed(""), hashed("é" * 99)]),
    ("hash", pa.array([42, -1], pa.int32()), [hashed("42"), hashed("-1")]),
    ("hash", [b"\x00\xff"], [hashed(b"\x00\xff")]),
    ("blank", ["Ada", ""], ["", ""]),
    ("blank", [1.5], [None]),
    ("blank", [{"a": [1]}], [None]),
    ("last4", ["4111 1111", "1234", "", "a\nb😀é\n"], ["****1111", "****", "****", "****b😀é\n"]),
    ("year", [date(1969, 12, 31), date(1700, 3, 2)], [date(1969, 1, 1), date(1700, 1, 1)]),
    ("month", [date(2024, 2, 29), date(1969, 12, 31)], [date(2024, 2, 1), date(1969, 12, 1)]),
    ("year", [at(1969, 12, 31, 23, 59, 59, 999999)], [at(1969, 1, 1)]),
    ("month", [at(2024, 3, 1), at(2024, 3, 31, 23)], [at(2024, 3, 1)] * 2),
]


@pytest.mark.slow
def test_each_mask_and_nulls_stay_null(serve, tmp_path):
    tables = {}
    for n, (mask, values, _) in enumerate(CASES):
        values = pa.concat_arrays([values := pa.array(values), pa.nulls(1, values.type)])
        inside = pa.StructArray.from_arrays([values], ["x"])
        listed = pa.ListArray.from_arrays(range(len(values) + 1), inside)
        rows = pa.table({"id": range(len(values)), "x": values, "s": inside, "l": listed})
        write_deltalake(tmp_path / f"t{n}", rows)
        masks = dict.fromkeys(("x", "s.x", "l.x"), mask)
        tables[f"t{n}"] = {"location": tmp_path / f"t{n}", "maskColumns": masks}
    server = serve(tables)
    for n, (_, _, shown) in enumerate(CASES):
        rows = [
            {"id": i, "x": x, "s": {"x": x}, "l": [{"x": x}]} for i, x in enumerate([*shown, None])
        ]
        assert server.rows(f"t{n}") == server.rows(f"t{n}", use_delta_format=True) == rows_of(rows)


@both_formats
@pytest.mark.slow
def test_partition_values_statistics_and_hints_are_of_masked_values(
    serve, tmp_path, use_delta_format
):
    rows = {
        "id": [1, 2, 3],
        "email": [f"a{SECRET}", f"z{SECRET}", None],
        "born": [date(1987, 7, 17), date(1991, 7, 17), None],
        "seen": [at(2020, 7, 17, 5), at(2021, 7, 17, 5), None],
        "pin": [7170717, 7170718, None],
        "card": [f"{SECRET}-1111", f"{SECRET}-2222", None],
    }
    masks = {"email": "hash", "born": "year", "seen": "month", "pin": "hash", "card": "last4"}
    partitions = ["email", "born", "seen", "pin"]
    write_deltalake(
        tmp_path / "t", pa.table(rows), partition_by=partitions, configuration=CHANGE_FEED
    )
    server = serve({"t": {"location": tmp_path / "t", "maskColumns": masks}})
    expected = rows | {
        "email": [*map(hashed, rows["email"][:2]), None],
        "born": [date(1987, 1, 1), date(1991, 1, 1), None],
        "seen": [at(2020, 7, 1), at(2021, 7, 1), None],
        "pin": [*map(hashed, rows["pin"][:2]), None],
        "card": ["****1111", "****2222", None],
    }
    assert server.rows(use_delta_format=use_delta_format) == rows_of(pa.table(expected))
    obtained = all_obtainable(server, range(2))
    assert [each for each in (SECRET, "-07-17", "717071") if each.encode() in obtained] == []

    def count(hint):
        return len(server.query(predicateHints=[hint]).files)

    assert (count(f"email = 'a{SECRET}'"), count(f"email = '{expected['email'][0]}'")) == (0, 1)
    assert (count("born = '1987-07-17'"), count("born = '1987-01-01'")) == (0, 1)
    assert (count(f"card = '{SECRET}-1111'"), count("card = '****1111'")) == (0, 1)


@pytest.mark.slow
def test_a_hash_joins_across_tables_and_differs_between_recipients(provider):
    for name, ids in (("people", pa.array([7], pa.int64())), ("orders", ["7"])):
        write_deltalake(provider.folder / name, pa.table({"id": ids}))
    provider.config["shares"][0]["schemas"][0] |= {
        "tableDefaults": {"maskColumns": {"id": "hash"}},
        "tables": [{"name": name, "location": name} for name in ("people", "orders")],
    }
    provider.save(rewriteLocation="copies", maskKey=KEY)
    tokens = {name: provider.add(name, 1) for name in ("acme", "globex")}
    server = provider.serve()
    acme, globex = map(server.with_token, tokens.values())
    assert acme.rows("people") == acme.rows("orders") == [{"id": hashed(7, "acme")}]
    assert globex.rows("people") == [{"id": hashed(7, "globex")}]

    table_id = acme.metadata("people").metadata["id"]
    acme = server.with_token(provider.issue("rotate", "acme", "--grace", "0"))
    provider.save(signingKeys="s" * 32)
    eventually(lambda: acme.version("people").status == 200)
    assert acme.rows("people") == [{"id": hashed(7, "acme")}]
    assert acme.metadata("people").metadata["id"] == table_id
    provider.save(maskKey="n" * 32)
    eventually(lambda: acme.metadata("people").metadata["id"] != table_id)
    assert acme.rows("people") == [{"id": hashed(7, "acme", "n" * 32)}]


def test_a_filter_sees_values_before_their_mask(serve, tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": [1, 2], "s": ["a", "b"]}))
    policy = {"maskColumns": {"s": "blank"}, "rowFilter": "s = 'b'"}
    assert serve({"t": {"location": tmp_path / "t", **policy}}).rows() == [{"id": 2, "s": ""}]


def test_a_blanked_column_may_be_null(serve, tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("n", "long") | {"nullable": False}))
    log.commit(log.data("file", n=[1]))
    server = serve({"t": {"location": log, "maskColumns": {"n": "blank"}}})
    assert json.loads(server.metadata().metadata["schemaString"])["fields"][0]["nullable"]
    assert column(server.rows(use_delta_format=True), "n") == [None]


def test_renaming_lifts_no_mask_from_earlier_versions(serve, tmp_path):
    def named(*names):
        fields = (mapped(name, "string", id) for id, name in enumerate(names))
        return metadata(*fields, configuration={"delta.columnMapping.mode": "name"})

    log = Log(tmp_path / "t", protocol("columnMapping"), named("mail", "other"))
    log.commit(log.data("file", **{"col-0": [SECRET], "col-1": ["x"]}))
    log.commit(named("email", "other"))
    server = serve({"t": {"location": log, "maskColumns": {"email": "blank"}}})
    assert server.rows(version=1) == [{"mail": "", "other": "x"}]


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        ({"n": "last4"}, "n is of type long, and last4 takes strings"),
        ({"s": "year"}, "s is of type string, and year takes dates and timestamps"),
        ({"x": "hash"}, "x is of type double, and hash takes strings, whole numbers and binary"),
        ({"nope": "blank"}, "there is no column nope"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(serve, tmp_path, masks, cause):
    write_deltalake(tmp_path / "t", pa.table({"n": [1], "s": ["a"], "x": [0.5]}))
    server = serve({"t": {"location": tmp_path / "t", "maskColumns": masks}})
    for answer in (server.metadata(), server.query(), server.query(startingVersion=0)):
        assert "maskColumns" not in answer.refusal(403)
    checked = run("check", "-c", "config-0.yaml", folder=tmp_path)
    assert (checked.status, cause in checked.output, cause in server.log) == (1, True, True)


def test_years_that_arrow_does_not_have():
    def start(mask, count, kind, type):
        return masked(pa.array([count], kind), mask, Column("x", ("x",), type), b"")[0].value

    micros, day = pa.timestamp("us", "UTC"), 86_400_000_000
    assert time_text(start("year", 2**63 - 1, micros, "timestamp")) == "+294247-01-01T00:00:00"
    assert (
        time_text(start("month", -(2**63) + 99 * day, micros, "timestamp"))
        == "-290307-03-01T00:00:00"
    )
    assert start("year", -(2**63), micros, "timestamp") is None
    assert date_text(start("month", 2**31 - 1, pa.date32(), "date")) == "+5881580-07-01"
