"""What is kept from a recipient inside files, so that it can only be given copies of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.errors import Forbidden, PolicyDoesNotFit
from sharing_server.policy.row_filter import RowFilter, RowTest


@dataclass(frozen=True)
class Redaction:
    """The columns and rows to keep from a recipient.

    Its names mean the columns that bear them now, so that renaming does not lift it from the past.
    """

    hidden_columns: tuple[str, ...] = ()
    row_filter: RowFilter | None = None
    purges: bool = False

    def __bool__(self) -> bool:
        return bool(self.hidden_columns or self.row_filter or self.purges)

    @property
    def fingerprint(self) -> dict[str, object]:
        filter = self.row_filter
        parts = {
            "hideColumns": self.hidden_columns,
            "rowFilter": filter and [filter.sql, dict(filter.properties)],
            "purgeDeletedRows": self.purges,
        }
        return {key: part for key, part in parts.items() if part}

    def hidden_paths(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> set[tuple[str, ...]]:
        """The physical paths of a version's hidden columns."""
        present, paths = {column.physical_path for column in configuration.schema.walk()}, set()
        for name in self.hidden_columns:
            now, then = ([*_named(d.schema.columns, name)] for d in (latest, configuration))
            if not now:
                raise inapplicable(f"hideColumns: there is no column {name}")
            found = present & {column.physical_path for column in (*now, *then)}
            # Before the column was added there was nothing to hide, unless it had a forerunner.
            if not found and not latest.reads_files_of(configuration, allow_drops=False):
                raise inapplicable(f"hideColumns: {name} was not yet a column")
            paths |= found
        return paths

    def row_test(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> RowTest | None:
        if self.row_filter is None:
            return None
        try:
            test = RowTest(self.row_filter, configuration.schema)
        except ValueError as error:
            raise inapplicable(f"rowFilter: {error}") from None
        for path, column in test.columns.items():
            now = latest.schema.find(path)
            if now is None or now.physical_path != column.physical_path:
                raise inapplicable(f"rowFilter: {column.name} has since become another column")
        return test


def inapplicable(detail: str) -> Forbidden:
    """The error for a policy that does not fit. Only the operator is told which column is meant."""
    return PolicyDoesNotFit(
        "Your part of this table cannot be told from the rest at this version. "
        "Ask for another version, or ask the provider to check the table's policy.",
        detail=detail,
    )


def _named(columns: Sequence[Column], name: str) -> Iterator[Column]:
    """The columns that a dotted name may mean: several, as a name may hold periods of its own."""
    for column in columns:
        if (own := column.name.lower()) == name.lower():
            yield column
        elif column.type == "struct" and name.lower().startswith(f"{own}."):
            yield from _named(column.children, name.lower().removeprefix(f"{own}."))
