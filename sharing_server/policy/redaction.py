"""What is kept from a recipient inside files, so that it can only be given copies of them."""

from dataclasses import dataclass, field, replace
from typing import Self

from sharing_server.config.column_lists import ALL_FIELDS
from sharing_server.config.column_releases import BEFORE_ANY_VERSION
from sharing_server.config.renames import renamed_sql
from sharing_server.config.table_options import Mask
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.policy import renamed_columns
from sharing_server.policy.column_changes import ColumnChanges
from sharing_server.policy.column_names import (
    PhysicalPath,
    restricted_by,
    unlisted_paths,
    withheld_by,
)
from sharing_server.policy.masks import Masks
from sharing_server.policy.refusal import inapplicable
from sharing_server.policy.row_filter import RowFilter, RowTest


@dataclass(frozen=True)
class Redaction:
    """The columns, values and rows to keep from a recipient.

    A policy's own shows no released column. `at` gives the one for a version.
    """

    hidden_columns: tuple[str, ...] = ()
    row_filter: RowFilter | None = None
    purges: bool = False
    listed_columns: tuple[str, ...] = ()
    """The only columns to show, if any are listed."""
    masks: Masks = field(default_factory=Masks)
    changes: ColumnChanges = field(default_factory=ColumnChanges)
    keeps_logged_names: bool = False
    """Whether columns go out under the log's names, whatever `changes` has."""
    before_commit: "Redaction | None" = None
    """For the change files of a release's own version, the redaction of the rows it replaced."""

    def __bool__(self) -> bool:
        restricts_columns = self.hidden_columns or self.listed_columns or self.masks
        return bool(restricts_columns or self.row_filter or self.purges or self.changes.versions)

    @property
    def fingerprint(self) -> dict[str, object]:
        """The keys as they were written before any column was released or renamed."""
        filter, renames = self.row_filter, self.changes.renames
        hidden, listed, masks = self.hidden_columns, self.listed_columns, self.masks
        if self.changes:
            hidden, listed, masks = self.changes.before_any
        if filter and renames:
            filter = replace(filter, sql=renamed_sql(filter.sql, renames.shown_path))
        parts = {
            "hideColumns": hidden,
            "rowFilter": filter and [filter.sql, dict(filter.properties)],
            "purgeDeletedRows": self.purges,
            "columns": listed,
            "maskColumns": masks and [dict(masks.by_name), masks.key_id],
        }
        return {key: part for key, part in parts.items() if part}

    def at(self, version: int) -> Self:
        """Gives the redaction that shows the columns which have been released by a version."""
        if not self.changes:
            return self
        hidden, listed, masks = self.changes.in_force_at(version)
        return replace(self, hidden_columns=hidden, listed_columns=listed, masks=masks)

    def in_change_files_of(self, version: int) -> Self:
        """Gives the redaction for change files that may hold rows from before a release."""
        return replace(self.at(version), before_commit=self.at(version - 1))

    def without_changes(self) -> Self:
        """Gives the redaction as it was before any column was released or renamed."""
        first = self.at(BEFORE_ANY_VERSION)
        return replace(first, keeps_logged_names=bool(self.changes.renames), before_commit=None)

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
        changes = replace(self.changes, hash_key=b"anybody's" if self.changes.hash_key else b"")
        return replace(self, row_filter=filter, masks=masks, changes=changes)

    def with_all_releases(self) -> Self:
        return self.at(max(self.changes.versions, default=BEFORE_ANY_VERSION))

    def hidden_paths(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> set[PhysicalPath]:
        """Gives the physical paths of a version's hidden columns."""
        paths, renames = set[PhysicalPath](), self.changes.renames
        latest = self._once_renamed(latest)
        if listed := self.listed_columns:
            renamed_columns.require_followed_back(renames, configuration, latest)
            paths = unlisted_paths(listed, configuration, latest)
        keys = self.changes.keys
        released = {each.name.removesuffix(ALL_FIELDS) for each in keys.releases} - {*keys.hidden}
        for name in self.hidden_columns:
            if name in released:
                hidden = withheld_by(name, configuration, latest, renames)
            else:
                hidden = restricted_by("hideColumns", name, configuration, latest, renames)
            paths.update(column.physical_path for column in hidden)
        return paths

    def masks_by_column(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> dict[Column, Mask]:
        return self.masks.by_column(configuration, self._once_renamed(latest), self.changes.renames)

    def shown_names(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> dict[PhysicalPath, str]:
        """Gives the names to show for those of a version's columns that bear others in the log."""
        if self.keeps_logged_names or not self.changes.renames:
            return {}
        return renamed_columns.shown_names(
            self.changes.renames, configuration, self._once_renamed(latest)
        )

    def filter_in(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> RowFilter | None:
        """Gives the row filter, if any, with the names that its columns bear in a version."""
        if not (self.row_filter and (renames := self.changes.renames)):
            return self.row_filter
        return renamed_columns.filter_in(
            self.row_filter, renames, configuration, self._once_renamed(latest)
        )

    def row_test(
        self, configuration: TableConfiguration, latest: TableConfiguration
    ) -> RowTest | None:
        """Fits the row filter, if any, to a version's schema, or refuses one that does not fit."""
        if (filter := self.filter_in(configuration, latest)) is None:
            return None
        try:
            test = RowTest(filter, configuration.schema)
        except ValueError as error:
            raise inapplicable(f"rowFilter: {error}") from None
        if self.changes.renames:  # `filter_in` has compared the columns.
            return test
        for path, column in test.columns.items():
            now = latest.schema.find(path)
            if now is None or now.physical_path != column.physical_path:
                raise inapplicable(f"rowFilter: {column.name} has since become another column")
        return test

    def _once_renamed(self, latest: TableConfiguration) -> TableConfiguration:
        renames = self.changes.renames
        return renamed_columns.once_renamed(latest, renames) if renames else latest
