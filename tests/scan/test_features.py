"""Deletion vectors and the other reader features, and the clients that lack them."""

from datetime import datetime

import pytest

from tests.support.logs import Log, field, mapped, masked, metadata, protocol, remove
from tests.support.rows import column, deltalake_rows
from tests.support.servers import DELTA, EITHER, pages


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "t", protocol("deletionVectors"), metadata())


@pytest.mark.parametrize("where", [("i",), ("u",), ("u", "ab"), ("p",), ("p", "some where")])
@pytest.mark.slow
def test_every_kind_of_vector_hides_its_rows(serve, log, where):
    whole = log.append(*range(6))
    once = masked(whole, log.vector([1], *where))
    log.commit(remove(whole), once)
    log.commit(remove(once), masked(whole, log.vector([1, 3, 4], *where)))
    server = serve({"t": log})

    assert column(server.rows()) == [0, 2, 5]
    assert server.rows(version=2) == deltalake_rows(log.root, version=2)
    changes = server.change_rows(starting_version=2, use_delta_format=True)
    assert [tuple(row.values()) for row in changes] == [
        ("delete", 2, 1),
        ("delete", 3, 3),
        ("delete", 3, 4),
    ]


def test_a_remove_and_add_share_id_url_and_page_but_not_their_vector(serve, log):
    whole = log.append(1, 2, 3)
    once = masked(whole, log.vector([0]))
    log.commit(remove(whole), once)
    log.commit(remove(once), masked(whole, log.vector([0, 1])))
    answers = pages(serve({"t": log}).changes, capabilities=DELTA, startingVersion=2, maxFiles=1)

    assert [[file["kind"] for file in answer.files] for answer in answers] == [
        ["remove", "add"]
    ] * 2
    (_, first), (removed, added) = (answer.files for answer in answers)
    assert (removed["id"], removed["url"]) == (added["id"], added["url"])
    assert first["deletionVectorFileId"] == removed["deletionVectorFileId"]
    assert len({added["id"], added["deletionVectorFileId"], removed["deletionVectorFileId"]}) == 3


def test_a_client_without_vectors_gets_copies_only_while_some_are_live(serve, log):
    whole = log.append(1, 2)
    log.commit(remove(whole), masked(whole, log.vector([0])))
    server = serve({"t": log})
    assert column(server.rows(use_delta_format=False)) == [2]
    assert server.query(version=1).names == ["1.parquet"] != server.query().names
    assert column(server.rows(version=1, use_delta_format=False)) == [1, 2]


@pytest.mark.parametrize(
    ("feature", "column", "configuration"),
    [
        ("columnMapping", mapped("a", "long", 1), {"delta.columnMapping.mode": "id"}),
        ("timestampNtz", field("a", "timestamp_ntz"), {}),
        ("variantType", field("a", "variant"), {}),
        (
            "typeWidening",
            field("a", "long", **{"delta.typeChanges": [{"fromType": "integer"}]}),
            {},
        ),
    ],
)
def test_a_feature_is_demanded_only_if_a_column_uses_it(
    serve, tmp_path, feature, column, configuration
):
    used = Log(tmp_path / "used", protocol(feature), metadata(column, configuration=configuration))
    unused = Log(tmp_path / "unused", protocol(feature, "v2Checkpoint"), metadata())
    server = serve({"t": used, "unused": unused})
    if feature in ("timestampNtz", "variantType"):  # No copy could do without these.
        assert feature in server.query().refusal() and "use_delta_format" in server.query().text
        assert feature in server.query(capabilities="responseformat=delta").refusal()
    else:
        assert "delta." not in server.query().metadata["schemaString"]
    assert (
        server.query(capabilities=EITHER).headers["delta-sharing-capabilities"]
        == "responseformat=delta"
    )
    assert server.query("unused").all("protocol") == [{"minReaderVersion": 1}]


def test_shredding_without_a_variant_stops_no_client(serve, tmp_path):
    features = protocol("deletionVectors", "variantType", "variantShredding")
    log = Log(tmp_path / "t", features, metadata())
    log.append(1)
    assert column(serve({"t": log}).rows()) == [1]


def test_a_remove_and_add_pair_up_however_they_spell_the_path(serve, log):
    whole = log.append(1, 2)
    log.commit(remove(whole, path=f"file://{log}/1.parquet"), masked(whole, log.vector([0])))
    removed, added = serve({"t": log}).changes("t", DELTA, startingVersion=2).files
    assert removed["id"] == added["id"]


def test_the_former_name_of_timestamp_ntz(serve, tmp_path):
    fields = field("id", "long"), field("at", "timestamp_ntz")
    log = Log(tmp_path / "t", protocol("timestampWithoutTimezone"), metadata(*fields))
    log.commit(log.data("a", id=[1], at=[datetime.fromisoformat("2026-01-01T12:00")]))
    server = serve({"t": log})
    assert server.rows() == [{"id": 1, "at": "2026-01-01T12:00:00+00:00"}]
    for answer in (server.query("t", DELTA), server.changes("t", DELTA, startingVersion=0)):
        assert answer.all("protocol")[0]["deltaProtocol"]["readerFeatures"] == ["timestampNtz"]
        assert "WithoutTimezone" not in answer.text
