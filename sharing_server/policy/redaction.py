"""What is kept from a recipient inside files, so that it can only be given copies of them."""

from dataclasses import dataclass, field, replace
from typing import Self

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.policy.column_names import PhysicalPath, restricted_by, unlisted_paths
from sharing_server.policy.masks import Masks
from sharing_server.policy.refusal import inapplicable
from sharing_server.policy.row_filter import RowFilter, RowTest


@dataclass(frozen=True)
class Redaction:
    """The columns, values and rows to keep from a recipient."""

    hidden_columns: tuple[str, ...] = ()
    row_filter: RowFilter | None = None
    purges: bool = False
    listed_columns: tuple[str, ...] = ()
    """The only columns to show, if any are listed."""
    masks: Masks = field(default_factory=Masks)

    def __bool__(self) -> bool:
        restricts_columns = self.hidden_columns or self.listed_columns or self.masks
        return bool(restricts_columns or self.row_filter or self.purges)

    @property
    def fingerprint(self) -> dict[str, object]:
        filter = self.row_filter
        parts = {
            "hideColumns": self.hidden_columns,
            "rowFilter": filter and [filter.sql, dict(filter.properties)],
            "purgeDeletedRows": self.purges,
            "columns": self.listed_columns,
            "maskColumns": self.masks and [dict(self.masks.by_name), self.masks.key_id],
        }
        return {key: part for key, part in parts.items() if part}

    def with_condition(self, sql: str) -> Self:
        """Gives the redaction with one more condition on rows, which names no property."""
        if (filter := self.row_filter) is None:
            return replace(self, row_filter=RowFilter(sql, ()))
        return replace(self, row_filter=filter.with_condition(sql))

    def for_anybody(self) -> Self:
        """Gives the redaction without what differs between recipients. Its filter keeps no row."""
        filter = self.row_filter
        if filter:
            filter = replace(
                filter, properties=tuple((n, ValueList()) for n, _ in filter.properties)
            )
        masks = replace(self.masks, key=b"anybody's") if self.masks.key else self.masks
        return replace(self, row_filter=filter, masks=masks)

    def hidden_paths(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> set[PhysicalPath]:
        """Gives the physical paths of a version's hidden columns."""
        listed = self.listed_columns
        paths = unlisted_paths(listed, configuration, latest) if listed else set()
        for name in self.hidden_columns:
            hidden = restricted_by("hideColumns", name, configuration, latest)
            paths.update(column.physical_path for column in hidden)
        return paths

    def row_test(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> RowTest | None:
        """Fits the row filter, if any, to a version's schema, or refuses one that does not fit."""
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
