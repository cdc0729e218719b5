"""The two kinds of engine that read a plain table, and what each can read."""

from enum import Enum

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.errors import Unsupported
from sharing_server.scan.reader import Reader


class Engine(Enum):
    """Whose readers the files are for."""

    ICEBERG = "Iceberg readers"
    DELTA = "Delta readers of the S3 gateway"

    @property
    def reader(self) -> Reader:
        features = {"timestampntz", *(["varianttype"] if self is Engine.DELTA else [])}
        return Reader(
            frozenset(features),
            f"{self.value} cannot be given as it is. The provider must set simplifyTypes.",
        )

    def require_types(self, shown: TableConfiguration) -> None:
        intervals = [column for column in shown.schema.walk() if column.type.startswith("interval")]
        if self is Engine.ICEBERG and intervals:
            raise Unsupported(
                f"The column {intervals[0].name} is an interval, and Iceberg has no such type. "
                "Use another door, or ask the provider to hide the column."
            )
