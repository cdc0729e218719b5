"""Allow-lists, masks and simpler types, with Spark as the recipient."""

from tests.spark.connector.recipient import Sink, both_formats
from tests.spark.tables import collected
from tests.support.processes import eventually

SETTINGS = {"rewriteLocation": "copies", "maskKey": "k" * 32}


@both_formats
def test_a_new_column_does_not_disturb_a_stream(table, share, format):
    table.create(columnMapping_mode="name")
    table.append(0, 3)
    shared, sink = share({"location": table, "columns": ["id", "area"]}, format, **SETTINGS), Sink()
    query = sink.start(shared.stream(), processingTime="1 second")
    try:
        query.processAllAvailable()
        table.sql("ALTER TABLE THIS ADD COLUMN private STRING")
        table.append(3, 6, "'private' AS private")
        eventually(lambda: query.processAllAvailable() or len(sink.rows) == 6, 60)
    finally:
        query.stop()
    table.append(6, 8, "'private' AS private")
    assert sink.drain(shared.stream()) == collected(table.read().select("id", "area"))


@both_formats
def test_a_large_table_with_masked_partitions(table, share, format):
    table.create("PARTITIONED BY (at)", columns="id BIGINT, at TIMESTAMP, local TIMESTAMP_NTZ")
    table.sql(
        "INSERT INTO THIS SELECT id, timestamp_seconds(id * 999999), "
        "TIMESTAMP_NTZ '2024-01-02 03:04:05' FROM range(110)"
    )
    policy = {"location": table, "maskColumns": {"at": "year"}, "simplifyTypes": True}
    shared = share(policy, format, **SETTINGS)
    expected = table.read().selectExpr("id", "date_trunc('year', at) at", "string(local) local")
    ours = shared.read().selectExpr("id", "at", "string(local) local")
    wanted = "at = '1971-01-01'"
    assert collected(ours.where(wanted)) == collected(expected.where(wanted))
    joined = ours.join(ours.select("id"), "id")
    assert collected(joined) == collected(expected)
