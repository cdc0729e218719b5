"""Spark with an OAuth profile, on one tenant's slice."""

import pytest

from tests.spark.connector.recipient import Sink, both_formats
from tests.spark.tables import collected
from tests.support.minio import free_port


@both_formats
def test_a_slice_by_oauth_and_a_stream_that_fails_once_it_changes(spark, provider, format):
    provider.save(port=free_port())
    provider.recipient("add", "acme", "--oauth", "--share", "s", "--property", "tenant=2")
    server, sink = provider.serve(), Sink()

    def load(reader):
        reader = reader.format("deltaSharing").option("responseFormat", format)
        return reader.load(f"{provider.folder}/profiles/acme.share#s.d.t")

    expected = [{"id": 21, "tenant": 2}, {"id": 22, "tenant": 2}]
    assert collected(load(spark.read)) == sink.drain(load(spark.readStream)) == expected

    provider.table["partitionFilter"] = {"tenant": [1, 2]}
    provider.save()
    provider.log.commit(provider.file(2, 23))
    assert "Applied new settings" in server.settled().log
    with pytest.raises(Exception, match=r"doesn't exist|DIFFERENT_DELTA_TABLE"):
        sink.drain(load(spark.readStream))
