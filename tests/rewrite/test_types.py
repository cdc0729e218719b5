"""`timestamp_ntz` and variant columns under policies, and `simplifyTypes`."""

import json
import struct as packing
from datetime import date, datetime

import pyarrow as pa
import pytest

from sharing_server.delta.schema.arrow_types import VARIANT
from sharing_server.rows.faults import SchemaMismatch
from sharing_server.rows.variant_json import as_json
from tests.support.logs import Log, field, metadata, protocol
from tests.support.processes import run
from tests.support.servers import DELTA
from tests.support.stored import array

NAMES = b"\x01\x01\x00\x01a"
A_IS_7 = {"metadata": NAMES, "value": b"\x02\x01\x00\x00\x02\x0c\x07"}
NOON = datetime.fromisoformat("2024-03-09T12:00:00")


@pytest.fixture
def log(tmp_path):
    types = {"id": "long", "at": "timestamp_ntz", "v": "variant", "p": "timestamp_ntz"}
    fields = [field(*each) for each in (types | {"vs": array("variant")}).items()]
    log = Log(
        tmp_path / "t",
        protocol("timestampNtz", "variantType"),
        metadata(*fields, partition_by=["p"]),
    )
    variants = pa.array([A_IS_7, None], VARIANT)
    rows = {
        "id": [1, 2],
        "at": [NOON, None],
        "v": variants,
        "vs": pa.ListArray.from_arrays([0, 2, 2], variants),
    }
    log.commit(log.data("file", {"p": "2024-03-09 12:00:00"}, **rows))
    return log


def types_of(answer):
    return {f["name"]: f["type"] for f in json.loads(answer.metadata["schemaString"])["fields"]}


@pytest.mark.parametrize(
    "policy",
    [{"rowFilter": "id = 1"}, {"columns": ["id", "at", "v"]}, {"maskColumns": {"p": "month"}}],
)
@pytest.mark.slow
def test_clients_that_read_the_types_get_them_under_any_policy(serve, log, tmp_path, policy):
    server = serve({"t": {"location": log, **policy}}, rewriteLocation="copies")
    assert "1 files are ready" in run("rewrite", "-c", "config-0.yaml", folder=tmp_path).output
    first = next(row for row in server.rows() if row["id"] == 1)
    assert (first["at"], first["v"]) == ("2024-03-09T12:00:00+00:00", A_IS_7)
    assert types_of(server.metadata("t", DELTA))["at"] == "timestamp_ntz"
    assert "parquet response format cannot carry" in server.query().refusal()


@pytest.mark.parametrize("policy", [{}, {"rowFilter": "id > 0"}])
def test_other_clients_get_simpler_types_if_the_provider_says_so(serve, log, policy):
    plain = {"location": log, **policy}
    server = serve({"t": plain | {"simplifyTypes": True}, "plain": plain}, rewriteLocation="copies")
    noon = "2024-03-09T12:00:00+00:00"
    expected = [
        {"at": noon, "id": 1, "p": noon, "v": '{"a":7}', "vs": ['{"a":7}', None]},
        {"at": None, "id": 2, "p": noon, "v": None, "vs": []},
    ]
    assert server.rows(use_delta_format=False) == expected
    assert len(server.change_rows(starting_version=0)) == 2
    assert server.query().files[0]["partitionValues"] == {"p": "2024-03-09T12:00:00Z"}

    able, partly = (
        server.query("t", DELTA),
        server.query("t", "responseformat=delta;readerfeatures=timestampntz"),
    )
    assert (able.metadata, able.names) == (
        server.query("plain", DELTA).metadata,
        server.query("plain", DELTA).names,
    )
    assert [types_of(partly)[name] for name in ("at", "v")] == ["timestamp_ntz", "string"]


def test_a_blanked_variant_is_null_as_text_too(serve, log):
    table = {"location": log, "simplifyTypes": True, "maskColumns": {"v": "blank"}}
    rows = serve({"t": table}, rewriteLocation="copies").rows(use_delta_format=False)
    assert [row["v"] for row in rows] == [None, None]


def primitive(type_id, format="", *values):
    return bytes([type_id << 2]) + packing.pack(f"<{format}", *values)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (primitive(0), "null"),
        (primitive(6, "q", -(2**63)), "-9223372036854775808"),
        (primitive(7, "d", float("-inf")), '"-Infinity"'),
        (primitive(14, "f", 0.1), "0.1"),
        (primitive(10, "B16s", 2, (10**37 + 1).to_bytes(16, "little")), f"{10**35}.01"),
        (primitive(11, "i", (date(1, 1, 1) - date(1970, 1, 1)).days), '"0001-01-01"'),
        (primitive(12, "q", -1), '"1969-12-31T23:59:59.999999Z"'),
        (primitive(19, "q", 1), '"1970-01-01T00:00:00.000000001"'),
        (primitive(15, "I2s", 2, b"\x00\xff"), '"AP8="'),
        (b'\x0d"\xc3\xa9', '"\\"é"'),
        (b"\x03\x02\x00\x01\x04\x04\x03\x00\x00", "[true,[]]"),
    ],
)
def test_variants_as_json(value, text):
    assert as_json(pa.array([{"metadata": NAMES, "value": value}], VARIANT)).to_pylist() == [text]


@pytest.mark.parametrize(
    "value", [b"\x18\x01", b"\xfc", b"\x03\x02\x00\x00\x01\x04", b"\x02\x01\x09\x00\x01\x00"]
)
def test_a_malformed_variant_is_refused(value):
    with pytest.raises(SchemaMismatch):
        as_json(pa.array([{"metadata": NAMES, "value": value}], VARIANT))
