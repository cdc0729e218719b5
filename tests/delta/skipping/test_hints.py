"""A file is skipped only on proof that it holds no wanted row."""

import cProfile
import json
from contextlib import suppress
from functools import reduce

import pytest
import yaml

from sharing_server.doors.sharing.sql_hints import parse_sql_hint
from tests.support.logs import Log, add, field, mapped, masked, metadata, protocol, remove
from tests.support.servers import DELTA, Server, config_of

TYPES = {
    "a": "long",
    "f": "double",
    "small": "float",
    "s": "string",
    "t": "timestamp",
    "d": "decimal(38,18)",
    "day": "date",
    "part": "integer",
}


def spanning(name, low, high, nulls=0):
    bounds = {"minValues": {name: low}, "maxValues": {name: high}, "nullCount": {name: nulls}}
    return {"numRecords": 10, **bounds}


def at_once(time):
    return spanning("t", time, time)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """Tells whether a hint keeps a file with the given statistics and partition value."""
    folder = tmp_path_factory.mktemp("hints")
    fields = [field(name, type) for name, type in TYPES.items()]
    log = Log(folder / "t", protocol(), metadata(*fields, partition_by=["part"]))
    (folder / "config.yaml").write_text(yaml.safe_dump(config_of({"t": log})))
    server = Server(["serve", "-c", "config.yaml"], folder)

    def kept(stats=None, part="1", **hints):
        log.commit(add("file", stats, {"part": part}))
        return server.query(**hints).names == ["file"]

    kept.server = server
    yield kept
    server.stop()


@pytest.mark.parametrize(
    ("sql", "stats", "expected"),
    [
        ("a = 7", spanning("a", 5, 10), True),
        ("a = 11", spanning("a", 5, 10), False),
        ("11 <= A", spanning("a", 5, 10), False),
        ("a = 11", None, True),
        ("NOT (a = 7)", spanning("a", 5, 10), True),
        ("NOT (a = 7)", spanning("a", 7, 7), False),
        ("NOT (a = 7)", spanning("a", 7, 7, nulls=1), True),
        ("NOT (a = 11 OR length(s) = 2)", spanning("a", 5, 10), True),
        ("a = 11 OR length(s) = 2", spanning("a", 5, 10), True),
        ("a = 11 AND length(s) = 2", spanning("a", 5, 10), False),
        ("a IN (1, 2)", spanning("a", 5, 10), False),
        ("a NOT BETWEEN 5 AND 10", spanning("a", 5, 10), False),
        ("a < 5.5", spanning("a", 5, 10), True),
        ("a = 9007199254740993", spanning("a", 2**53 + 1, 2**53 + 1), True),
        ("a IS NULL", spanning("a", 5, 10), False),
        ("a IS NULL", spanning("a", 5, 10, nulls=1), True),
        ("a IS NOT NULL", spanning("a", None, None, nulls=10), False),
        # Paris was 9 minutes and 21 seconds ahead, and Monrovia 44 and a half behind.
        ("t = '1880-05-01T11:50:39Z'", at_once("1880-05-01T12:00:00.000+00:09"), True),
        ("t > '1971-05-01T12:44:15Z'", at_once("1971-05-01T12:00:00.000-00:44"), True),
        ("t = '1880-05-01T12:00:00+00:09'", at_once("1880-05-01T11:50:39.000Z"), True),
        ("t = '1880-05-01T11:40:00Z'", at_once("1880-05-01T12:00:00.000+00:09"), False),
        ("t = '1980-05-01T11:50:39Z'", at_once("1980-05-01T12:00:00.000+00:09"), False),
        ("f > 100", spanning("f", 1.0, 2.0), True),  # The file may hold a NaN.
        ("f < 0", spanning("f", 1.0, 2.0), False),
        ("f < 0", spanning("f", "NaN", "NaN"), True),
        ("small = 1.4e-45", spanning("small", 1e-45, 1e-45), True),
        ("f = 0", spanning("f", -0.0, -0.0), True),
        ("s = 'abcz'", spanning("s", "abc", "abc"), True),  # The maximum may be cut short.
        ("s = 'abc😀'", spanning("s", "abc", "abc\ufffd"), True),
        ("s = 'abd'", spanning("s", "abc", "abc"), False),
        ("s = 10", spanning("s", "010", "010"), True),
        ("t > '2026-01-01T00:00:00.0005Z'", spanning("t", *["2026-01-01T00:00:00.000Z"] * 2), True),
        ("t > '2026-01-01T00:00:01Z'", spanning("t", *["2026-01-01T00:00:00.000Z"] * 2), False),
        ("t > '2026-01-01 05:00:00'", spanning("t", *["2026-01-01T00:00:00.000Z"] * 2), True),
        ("d > 1", spanning("d", 1.0, 1.0), True),  # It may have been 1.000000000000000001.
        ("d > 2", spanning("d", 1.0, 1.0), False),
        ("day < DATE '2026-01-01'", spanning("day", "2026-01-01", "2026-02-01"), False),
        ("day < CAST('2026-01-01' AS DATE)", spanning("day", "2026-01-01", "2026-02-01"), False),
        ("((`a`) == (-1)) -- why", spanning("a", 5, 10), False),
        ("a = 1 + 6", spanning("a", 5, 10), True),
        ("a = 1 /* no */ OR a = 7", spanning("a", 5, 10), True),
        ("a = 1 AND a = 2 OR a = 7", spanning("a", 5, 10), True),
        ("NOT a = 7 AND a = 1", spanning("a", 5, 10), False),
        ("a = 1 IS NOT TRUE", spanning("a", 5, 10), True),
        ("a BETWEEN 1 AND 2 IS FALSE", spanning("a", 5, 10), True),
        ("a BETWEEN 11 AND abs(a)", spanning("a", 5, 10), False),
        ("s BETWEEN 'a' AND a = 1", spanning("a", 5, 10), True),
        ("a NOT IN (1, NULL)", spanning("a", 5, 10), True),
        (
            "CASE WHEN s = 'x' AND a = 1 AND f = 0 THEN false ELSE true END",
            spanning("a", 5, 10),
            True,
        ),
        ("CASE WHEN end > 5 AND a = 1 AND f = 0 THEN 1 ELSE 0 END", spanning("a", 5, 10), True),
        ("CASE WHEN w.end > 5 AND a = 1 AND f THEN 1 ELSE 0 END", spanning("a", 5, 10), True),
        ("w.and - 1 = a", spanning("a", 5, 10), True),
        pytest.param(f"a = {'1' * 60_000}x", spanning("a", 5, 10), True, id="not quite a number"),
        ("(SELECT max(b) FROM u WHERE b AND a = 1)", spanning("a", 5, 10), True),
        ("s = 'x'' AND a = 1 AND s = ''y'", spanning("a", 5, 10), True),
        ("absent = 1", spanning("absent", 5, 5), True),
    ],
)
@pytest.mark.slow
def test_sql_hints_against_statistics(kept, sql, stats, expected):
    assert kept(stats, predicateHints=[sql]) is expected


def compare(op, name, value, type):
    column = {"op": "column", "name": name, "valueType": type}
    return {"op": op, "children": [column, {"op": "literal", "value": value, "valueType": type}]}


def negate(node):
    return {"op": "not", "children": [node]}


NONE = compare("equal", "a", "0", "long")


@pytest.mark.parametrize(
    ("hint", "part", "expected"),
    [
        (compare("lessThan", "part", "9", "int"), "10", False),
        (compare("lessThan", "part", "11", "int"), "10", True),
        (compare("lessThan", "part", "9", "int"), None, False),
        (compare("greaterThan", "part", "9", "string"), "1", True),
        (negate(compare("equal", "part", "1", "int")), "1", False),
        (negate(compare("equal", "part", "1", "string")), "1", True),
        (negate(compare("equal", "part", "null", "int")), "1", True),
        (compare("equal", "part", "2", "int"), "garbage", True),
    ],
)
def test_json_hints_against_partition_values(kept, hint, part, expected):
    assert kept(part=part, jsonPredicateHints=json.dumps(hint)) is expected


@pytest.mark.parametrize(
    "hints",
    [
        {"jsonPredicateHints": "{"},
        {"jsonPredicateHints": '{"op": "xor"}'},
        {"jsonPredicateHints": 5},
        {"predicateHints": ["a = = 1\nforged line"]},
        {"predicateHints": ["(" * 5000 + "a = 1" + ")" * 5000]},
        {"predicateHints": ["date(" * 30 + "a" + ")" * 30 + " = 1"]},
        {"predicateHints": ["struct(" * 25 + "a" + ")" * 25 + " " * 1000]},
        {"predicateHints": [f"a IN ({', '.join(['0'] * 2001)})"]},
        {"jsonPredicateHints": json.dumps(reduce(lambda node, _: negate(node), range(202), NONE))},
        {"predicateHints": ["map(a) = 1"]},
        {"predicateHints": ["a = 1"] * 50_000},
        {"predicateHints": [None]},
        {"limitHint": "many"},
    ],
)
def test_a_malformed_or_oversized_hint_is_ignored_and_logged(kept, hints):
    before = len(kept.server.log.splitlines())
    assert kept(spanning("a", 5, 10), **hints)
    (logged,) = kept.server.log.splitlines()[before:]
    assert "Ignored a" in logged


@pytest.mark.parametrize(
    "hints",
    [
        {"predicateHints": [f"a IN ({', '.join(['0'] * 2000)})"]},
        {"predicateHints": ["(" * 30 + "a = 0" + ")" * 30]},
        {"predicateHints": ["a = = 1", "a = 0"]},
        {"jsonPredicateHints": json.dumps({"op": "or", "children": [NONE] * 2000})},
        {"jsonPredicateHints": json.dumps(reduce(lambda node, _: negate(node), range(198), NONE))},
    ],
)
def test_a_hint_within_the_limits_is_used(kept, hints):
    assert not kept(spanning("a", 5, 10), **hints)


def test_hints_use_logical_names(serve, tmp_path):
    definition = metadata(
        mapped("a", "long", 1), configuration={"delta.columnMapping.mode": "name"}
    )
    log = Log(tmp_path / "t", protocol("columnMapping"), definition)
    log.commit(add("low", spanning("col-1", 1, 2)), add("high", spanning("col-1", 8, 9)))
    assert serve({"t": log}).query(capabilities=DELTA, predicateHints=["a > 5"]).names == ["high"]


def test_a_file_without_statistics_is_kept_though_its_neighbours_are_out_of_range(serve, tmp_path):
    log = Log(tmp_path / "t")
    log.commit(add("low", spanning("id", 1, 2)), add("high", spanning("id", 8, 9)), add("unknown"))
    server = serve({"t": log})
    kept = {"id = 0": [], "id = 10": [], "id <= 1": ["low"], "id >= 9": ["high"]}
    for sql, names in kept.items():
        assert sorted(server.query(predicateHints=[sql]).names) == [*names, "unknown"]


def test_a_limit_counts_live_rows(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    for _ in range(4):
        whole = log.append(*range(10))
        log.commit(remove(whole), masked(whole, log.vector(range(8))))
    server = serve({"t": log})
    counts = [len(server.query("t", DELTA, limitHint=n).files) for n in (0, 1, 2, 3, 8, 9)]
    assert counts == [0, 1, 1, 2, 4, 4]
    assert len(server.rows(limit=5)) == 5
    assert len(server.query("t", DELTA, limitHint=1, predicateHints=["id > 0"]).files) == 4


def calls_made_by(work):
    profile = cProfile.Profile()
    with profile, suppress(ValueError):
        work()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("opener", ["date(", "struct(", "array<int>(", "interval (", "(", "a IN ("])
@pytest.mark.slow
def test_no_sql_hint_costs_more_than_the_longest_sound_one(opener):
    sound = " OR ".join(["a = 1"] * 1990)
    hostile = (opener * 25 + "a" + ")" * 25 + " = 1").ljust(32_000)
    cost, allowed = (calls_made_by(lambda h=hint: parse_sql_hint(h)) for hint in (hostile, sound))
    assert cost <= allowed
