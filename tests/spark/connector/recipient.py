"""Spark as a recipient, through the Delta Sharing connector."""

import tempfile

import pytest

from tests.spark.histories import HISTORIES, PLAIN
from tests.spark.tables import collected

both_formats = pytest.mark.parametrize("format", ["parquet", "delta"])
every_history = pytest.mark.parametrize(
    ("name", "format"),
    [(name, "delta") for name in HISTORIES] + [(name, "parquet") for name in PLAIN],
)


class SparkRecipient:
    """Has the `read` and `stream` of a SparkTable."""

    def __init__(self, spark, server, format):
        self.spark, self.server, self.format = spark, server, format

    def read(self, **options):
        return self._load(self.spark.read, options)

    def stream(self, **options):
        return self._load(self.spark.readStream, options)

    def _load(self, reader, options):
        if self.format:
            options["responseFormat"] = self.format
        return reader.format("deltaSharing").options(**options).load(self.server.url())


class Sink:
    """A stream's checkpoint and what it has delivered. Each run resumes from the last."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.checkpoint = self._folder.name
        self.batches = {}

    @property
    def rows(self):
        return sorted((row for batch in self.batches.values() for row in batch), key=repr)

    def start(self, stream, after_batch=lambda id: None, **trigger):
        def deliver(frame, id):
            rows = collected(frame)
            assert self.batches.setdefault(id, rows) == rows, "a repeated batch differs"
            after_batch(id)

        writer = stream.writeStream.foreachBatch(deliver).option(
            "checkpointLocation", self.checkpoint
        )
        return writer.trigger(**trigger).start()

    def drain(self, stream, **options):
        query = self.start(stream, availableNow=True, **options)
        try:
            assert query.awaitTermination(180), "AvailableNow did not stop"
        finally:
            query.stop()
        return self.rows


def drained(source, **options):
    return Sink().drain(source.stream(**options))
