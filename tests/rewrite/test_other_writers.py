"""Copies of files as other libraries write them, and what is said of one that cannot be copied."""

from decimal import Decimal

import pyarrow as pa
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake

from tests.support.features import nested
from tests.support.logs import Log, field, metadata, protocol
from tests.support.processes import run
from tests.support.rows import deltalake_rows, rows_of
from tests.support.servers import config_of

TEXTS = {"type": "array", "elementType": "string", "containsNull": True}
PAIRS = {"type": "map", "keyType": "string", "valueType": "string", "valueContainsNull": True}
VIEW = pa.string_view()
NOTED = {
    "view": ("string", VIEW, "a long text, beyond twelve bytes"),
    "bytes": ("binary", pa.binary_view(), b"b"),
    "large": ("string", pa.large_string(), "c"),
    "coded": ("string", pa.dictionary(pa.int8(), pa.string()), "d"),
    "json": ("string", pa.json_(), "{}"),
    "small": ("decimal(5,2)", pa.decimal32(5, 2), Decimal("1.50")),
    "views": (TEXTS, pa.list_(VIEW), ["e", None]),
    "larges": (TEXTS, pa.large_list(pa.large_string()), ["f"]),
    "fixed": (TEXTS, pa.list_(pa.string(), 1), ["g"]),
    "pairs": (PAIRS, pa.map_(VIEW, VIEW), [("h", "i")]),
    "inner": (nested(field("a", "string")), pa.struct({"a": VIEW}), {"a": "j"}),
}


def hiding_pin(table):
    return {"t": {"location": table, "hideColumns": ["pin"]}}


@pytest.fixture
def check(tmp_path):
    def check(tables):
        config = config_of(tables, rewriteLocation="copies")
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return run("check", folder=tmp_path)

    return check


def merge(table):
    source = pa.table({"id": [2], "city": ["Rome"], "pin": ["z"]})
    merging = table.merge(source, "t.id = s.id", source_alias="s", target_alias="t")
    merging.when_matched_update({"city": "s.city"}).execute()


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.delete("id = 2"),
        lambda table: table.update({"city": "'Rome'"}, predicate="id = 2"),
        merge,
        lambda table: table.optimize.compact(),
        lambda table: table.optimize.z_order(["city"]),
    ],
    ids=["delete", "update", "merge", "compact", "z-order"],
)
@pytest.mark.slow
def test_after_deltalake_has_rewritten_files(serve, tmp_path, change):
    rows = {"id": [1, 2, 3], "city": ["Oslo", "Lima", "Pune"], "pin": ["a", "b", "c"]}
    rows["in"] = [{"tags": ["x", "y"], "raw": b"z"}] * 3
    for _ in range(2):
        write_deltalake(root := tmp_path / "t", pa.table(rows), mode="append")
    change(DeltaTable(root))
    expected = [{k: v for k, v in row.items() if k != "pin"} for row in deltalake_rows(root)]
    assert serve(hiding_pin(root), rewriteLocation="copies").rows() == expected


def test_the_types_that_arrow_notes_in_a_footer_play_no_part(serve, tmp_path):
    fields = [field(name, kind) for name, (kind, _, _) in NOTED.items()]
    log = Log(tmp_path / "t", protocol(), metadata(*fields, field("pin", "string")))
    columns = {name: pa.array([value], kind) for name, (_, kind, value) in NOTED.items()}
    log.commit(log.data("a", **columns))
    expected = rows_of([{name: value for name, (_, _, value) in NOTED.items()}])
    assert serve(hiding_pin(log), rewriteLocation="copies").rows() == expected


@pytest.mark.parametrize(
    ("ids", "damage", "cause"),
    [
        ([1], lambda data: data[:-20], "is corrupt"),
        ([1], lambda data: data[:4] + b"\xff" * 20 + data[24:], "is corrupt"),
        (["one"], bytes, "does not fit its schema"),
        ([[1]], bytes, "does not fit its schema"),
    ],
    ids=["footer", "page", "text", "list"],
)
@pytest.mark.slow
def test_only_what_cannot_be_decoded_is_corrupt(serve, check, tmp_path, ids, damage, cause):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("pin", "string")))
    log.append(0)
    log.commit(log.data("odd", id=ids))
    (log.root / "odd").write_bytes(damage((log.root / "odd").read_bytes()))
    message = serve(hiding_pin(log), rewriteLocation="served").query().refusal()
    assert cause in message
    assert ("corrupt" in message) == (cause == "is corrupt")

    checked = check(hiding_pin(log))
    assert (checked.status, cause in checked.output) == (1, True)
    assert not (tmp_path / "copies").exists()


@pytest.mark.parametrize(
    "kind", ["void", "interval day to second", "interval year to month", nested(field("a", "void"))]
)
@pytest.mark.slow
def test_check_names_no_client_that_fails_on_a_type(serve, check, tmp_path, kind):
    columns = field("id", "long"), field("pin", kind)
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(*columns))
    log.append(1)
    server = serve({"t": log} | {"hidden": hiding_pin(log)["t"]}, rewriteLocation="copies")
    with pytest.raises(Exception, match=r"(?i)unsupported|datatype|did not match"):
        server.rows()
    readable, _, others = check({"t": log}).output.partition("Readable by ")[2].partition(".")
    assert ("Spark" in readable, "Python" in readable, "Not by Python" in others) == (
        True,
        False,
        True,
    )
    assert server.rows("hidden") == [{"id": 1}]
    assert "Readable by Spark, Python, parquet" in check(hiding_pin(log)).output
