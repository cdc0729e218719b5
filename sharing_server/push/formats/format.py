"""What each format of a destination has to provide. Everything here may block."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.push.journal import JournalEntry
from sharing_server.writing.schema import PortableSchema


@dataclass(frozen=True)
class Publication:
    """A file that shows a commit to a format's readers."""

    name: str
    content: Callable[[], bytes]
    is_pointer: bool = False
    """Whether it is overwritten by each commit. Any other is written once."""


class TableLayout(ABC):
    """One state of a delivered table, in one format."""

    keeps_a_table: ClassVar[bool] = True
    """Whether its files together are the table. Otherwise each commit's are a batch."""
    suffix: ClassVar[str] = ".parquet"
    metadata_folder: ClassVar[str]

    def __init__(self, entry: JournalEntry, location: str) -> None:
        self.entry, self.location = entry, location
        self.schema = PortableSchema(json.loads(entry.schema_text))

    @property
    def arrow_schema(self) -> pa.Schema:
        """The columns as its data files have them."""
        return self.schema.arrow

    def statistics(self, footer: pq.FileMetaData) -> str:
        """Gives what the format keeps of a data file's footer."""
        return ""

    @staticmethod
    @abstractmethod
    def commit_name(number: int) -> str:
        """Names the file by which a commit takes effect. Its first bytes have the stamp."""

    @abstractmethod
    def publications(self) -> list[Publication]:
        """Lists the files of the last commit, in the order in which they must be written."""

    @abstractmethod
    def commit_of(self, name: str) -> int | None:
        """Gives the commit that a file of `metadata_folder` is of, or None if it is not ours."""

    def superseded(self) -> list[str]:
        """Names the files of the last commit that nobody needs once there is another."""
        return []


def number_in(pattern: str, name: str) -> int | None:
    """Gives the number that a pattern's first group finds, if the pattern is all of a name."""
    found = re.fullmatch(pattern, name)
    return int(found[1]) if found else None
