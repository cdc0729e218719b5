"""The `jobs` section: who does the work between requests, and for which tables."""

from datetime import timedelta

from pydantic import ByteSize, Field

from sharing_server.config.document import Section
from sharing_server.config.values import Duration


class JobSettings(Section):
    """The `jobs` section."""

    enabled: bool = True
    """Whether `serve` runs the jobs. Otherwise `sharing-server work` must."""
    spark: str | None = None
    """The master of a Spark cluster for large work."""
    spark_bytes: ByteSize = ByteSize(1 << 30)
    """The size of originals from which one run's copies count as large."""
    read_within: Duration = timedelta(days=3)
    """For how long after a read a table's copies are kept up with its commits."""
    lease_seconds: float = Field(default=15, ge=1, le=3600)
