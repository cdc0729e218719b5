"""A list of values keeps the rows and files that its comparisons would, at the cost of one."""

import cProfile
import hmac
import json
import pickle
import pstats
import random
from datetime import date, timedelta
from functools import reduce
from uuid import NAMESPACE_URL, uuid5

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from sharing_server.api.context import SERVICE
from sharing_server.config.table_options import TableOptions
from sharing_server.delta.schema.arrow_types import arrow_type, arrow_value
from sharing_server.delta.schema.columns import Schema
from sharing_server.delta.skipping.evaluation import skip_files
from sharing_server.delta.skipping.predicate import Comparison, Not, OneOf, Or
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.policy.policy import Policy
from sharing_server.policy.row_filter import RowFilter, RowTest
from sharing_server.storage.location import Location
from sharing_server.tokens.keyring import Keyring
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.servers import route

# For each type: what rows hold, and then what only the list does.
VALUES = {
    "string": (["a", "A", "", "é", "b"], ["ab"]),
    "binary": (["a", "b", "é"], ["ab"]),
    "boolean": (["true", "false"], ["TRUE"]),
    "byte": (["-128", "0", "7", "44"], ["300", "+7", "9223372036854775807"]),
    "long": (["9007199254740993", "9007199254740992", "-1"], ["01"]),
    "float": (["0.1", "-0.0", "0", "1.5", "inf"], ["0.10000000149011612", "1e60"]),
    "double": (["0.1", "-0.0", "0", "-inf"], ["0.10000000149011612"]),
    "decimal(5,2)": (["1.50", "0.00", "-999.99", "1.51"], ["1.5", "1.505", "1e3", "-0", "15e-1"]),
    "decimal(38,0)": (["9" * 38, "9" * 37 + "8", "1"], ["1.0", "0.5"]),
    "date": (["2026-01-31", "0001-01-01", "9999-12-31"], ["2026-02-01"]),
    "timestamp": (["2026-01-31T12:00:00Z", "2026-01-31T11:00:00"], ["2026-01-31T12:00:00+01:00"]),
    "timestamp_ntz": (["2026-01-31T12:00:00", "2026-01-31T11:00:00"], ["2026-01-31T13:00+01:00"]),
}


def schema_of(type):
    return Schema(json.dumps({"type": "struct", "fields": [field("c", type)]}), mapped=False)


@pytest.mark.parametrize("type", VALUES)
def test_a_list_keeps_the_rows_that_its_values_do_one_by_one(type):
    (held, others), schema, chance = VALUES[type], schema_of(type), random.Random(1)
    (column,) = schema.columns
    cells = [arrow_value(text, column).as_py() for text in held]
    cells += [None, *([float("nan")] if type in ("float", "double") else [])]
    rows = {"c": pa.array(cells, arrow_type(column))}

    def kept(sql, texts=()):
        return RowTest(RowFilter(sql, (("p", ValueList.of(texts)),)), schema).keeps(rows)

    for _ in range(10):
        texts = chance.sample(held + others, chance.choice([2, 3]))
        any_equal = reduce(pc.or_, (kept("c = ${recipient.p}", [text]) for text in texts))
        all_differ = reduce(pc.and_, (kept("c <> ${recipient.p}", [text]) for text in texts))
        assert kept("c IN (${recipient.p})", texts) == any_equal, texts
        assert kept("c NOT IN (${recipient.p})", texts) == all_differ, texts
        assert kept(f"c IN ({', '.join(map(repr, texts))})") == any_equal, texts
        assert kept(" AND ".join(f"c <> '{text}'" for text in texts)) == all_differ, texts


def test_numbers_in_a_list_are_not_rounded_to_a_float_column():
    test = RowTest(RowFilter("c IN (0.1, 1.5, '0.2', '7')", ()), schema_of("float"))
    rows = {"c": pa.array([0.1, 1.5, 0.2], pa.float32())}
    assert test.keeps(rows).to_pylist() == [False, True, True]


def text_of(type, n):
    day = date(2000, 1, 1) + timedelta(days=n)
    return {"string": f"s{n:05}", "date": str(day), "decimal(10,2)": f"{n}.25"}.get(type, str(n))


TYPES = ("string", "long", "date", "decimal(10,2)")


@pytest.mark.parametrize("type", [*TYPES, "double"])
async def test_a_list_skips_the_files_that_its_comparisons_do(type, tmp_path, in_process):
    def bound(n):
        value = text_of(type, n) if type in ("string", "date") else json.loads(text_of(type, n))
        return {} if chance.random() < 0.1 else {"c": value}

    chance, files = random.Random(2), []
    for number in range(200):
        low = chance.randrange(10, 90)
        stats = {"minValues": bound(low), "maxValues": bound(low + chance.choice([0, 0, 1, 5]))}
        stats |= {"numRecords": 9, "nullCount": {"c": chance.choice([0, 0, 0, 1, 9])}}
        files.append(add(str(number), stats))
    log = Log(tmp_path / "t", protocol(), metadata(field("c", type)), *files)
    tables = (await in_process({"t": log})).app[SERVICE].state.tables
    snapshot = await tables.at(Location.parse(str(log))).latest_snapshot()
    live, types = await snapshot.files(), frozenset({type.partition("(")[0]})

    def left(predicate):
        kept = skip_files(live, predicate, snapshot.configuration)
        return {key for part in kept for key in part.pick(part.batch["key"]).to_pylist()}

    sizes = set()
    for count in (2, 3, 4, 7, 8, 33, 100):
        for odd in ([], ["no value"]):
            texts = [text_of(type, n) for n in chance.sample(range(100), count)] + odd
            listed = OneOf(("c",), ValueList.of(texts), types)
            each = Or(tuple(Comparison(("c",), "=", text, types) for text in texts))
            assert left(listed) == left(each) and left(Not(listed)) == left(Not(each))
            sizes.add(len(left(listed)))
    assert min(sizes) < 100 < max(sizes)


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("key", ["IN", "NOT IN", "partitionFilter", "misfit"])
async def test_a_request_makes_no_calls_for_each_value(
    type, key, tmp_path, in_process, monkeypatch
):
    async def on_the_loop(self, work, queue=None):
        return work()

    fields = field("id", "long"), field("c", type)
    log = Log(tmp_path / "t", protocol(), metadata(*fields, partition_by=["c"]))
    log.commit(*(log.data(str(n), {"c": text_of(type, n)}, id=[n]) for n in (2, 3)))
    tables = {}
    for name, count in (("short", 4), ("long", 1000)):
        texts = [text_of(type, 2 * n) for n in range(count)]
        policy = {"partitionFilter": {"c": [*texts, "z"] if key == "misfit" else texts}}
        if "IN" in key:
            policy = {"rowFilter": f"c {key} ({', '.join(map(repr, texts))})"}
        tables[name] = {"location": log, **policy}
    client, calls = await in_process(tables), {}
    for name in tables:
        path = f"{route(name)}/query"
        await (await client.post(path)).read()
        with monkeypatch.context() as patch, cProfile.Profile() as profile:
            patch.setattr("sharing_server.threads.Pool.run", on_the_loop)  # For the profile.
            text = await (await client.post(path)).text()
        assert text.count('"url"') == (key != "misfit" or type == "string"), text
        calls[name] = pstats.Stats(profile).total_calls
    assert calls["long"] < calls["short"] + 500


def test_ids_follow_from_a_long_list_as_from_a_short_one():
    stores = [f"s{n}" for n in range(10_000)]
    keys = {"rowFilter": "c IN (${recipient.p})", "partitionFilter": {"D": ["x", "${recipient.p}"]}}
    options = TableOptions.from_values(keys, None)
    policy, again = (Policy.bind(options, {"p": [*stores, "s1"]}) for _ in range(2))
    parts = {
        "partitionFilter": {"d": sorted(["x", *stores])},
        "rowFilter": [keys["rowFilter"], {"p": sorted(stores)}],
    }
    assert policy.fingerprint == json.dumps(parts)
    assert policy.table_id("a") == str(uuid5(NAMESPACE_URL, json.dumps(["a", json.dumps(parts)])))
    assert again.fingerprint is policy.fingerprint and again.table_id("a") is policy.table_id("a")
    copied = pickle.loads(pickle.dumps(policy))
    assert copied == policy and not vars(copied.partition_filter.allowed[0][1])


@pytest.mark.parametrize("length", [10, 100_000])
def test_a_binding_gives_one_key_wherever_it_is_split(length):
    keyring, binding = Keyring(["k" * 32]), "b" * length
    for ending in ("", "one", "another"):
        key = hmac.digest(b"k" * 32, f"1\npurpose\n{binding}{ending}".encode(), "sha256")
        assert keyring.derive("purpose", binding, ending) == [key]
