import pytest

from tests.spark.connector.recipient import SparkRecipient


@pytest.fixture
def share(spark, serve):
    """Serves a table, and gives Spark's view of it in one response format."""

    def share(table, format, **settings):
        return SparkRecipient(spark, serve({"t": table}, **settings), format)

    return share
