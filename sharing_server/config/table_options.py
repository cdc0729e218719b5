"""The keys that say what recipients may do with a table, and which part of it they see."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from sharing_server.config.column_lists import ColumnList
from sharing_server.config.column_releases import ColumnKeys, Release, ReleaseEntry, releases_for
from sharing_server.config.column_releases import Mask as Mask
from sharing_server.config.document import Origin, Section
from sharing_server.config.renames import Renames, checked_renames
from sharing_server.config.row_filters import checked_row_filter
from sharing_server.config.values import (
    PROPERTY,
    Duration,
    OneOrMany,
    StoreText,
    Texts,
    Values,
    catalog_named_by,
    property_named_by,
    require_distinct,
)

_LONGEST_WINDOW = timedelta(days=36_500)
_LONGEST_SENT_FILTER = 16_384


def _filter_values(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not texts or not all(texts):
        raise ValueError("needs a value; a null partition is in nobody's slice")
    if any("${" in text and not property_named_by(text) for text in texts):
        raise ValueError("write a property as a whole value: ${recipient.NAME}")
    return texts


def _row_filter(text: str, info: ValidationInfo) -> str:
    is_sent = isinstance(info.context, Origin) and info.context.folder is None
    if is_sent and len(text) > _LONGEST_SENT_FILTER:
        raise ValueError(f"must be {_LONGEST_SENT_FILTER:,} characters or fewer")
    return checked_row_filter(text)


def _some_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("list at least one column, or remove the key to share them all")
    return names


def _window_length(length: timedelta) -> timedelta:
    if length > _LONGEST_WINDOW:
        raise ValueError(f"must be {_LONGEST_WINDOW.days}d or less")
    return length


class WindowSettings(Section):
    """A table's `window`: only rows of the last so many days are shared."""

    column: str
    last: Annotated[Duration, AfterValidator(_window_length)]

    @field_validator("last")
    @classmethod
    def _whole_days(cls, last: timedelta) -> timedelta:
        if last % timedelta(days=1):
            raise ValueError("a window moves at midnight UTC, so give it whole days, as in 90d")
        return last


class TableOptions(Section):
    """What recipients may do with a table, and which part of it they see."""

    history_shared: bool | None = None
    cdf_enabled: bool = False  # The reference server's name for historyShared before 1.0.
    start_version: int = Field(default=0, ge=0, lt=2**63)
    history_window: Annotated[Duration, AfterValidator(_window_length)] | None = None
    auxiliary_locations: Annotated[tuple[StoreText, ...], OneOrMany] = ()
    partition_filter: dict[str, Annotated[Values, AfterValidator(_filter_values)]] = Field(
        default_factory=dict
    )
    window: WindowSettings | None = None
    columns: Annotated[Texts, AfterValidator(_some_columns)] | None = None
    hide_columns: Texts = ()
    mask_columns: dict[str, Mask] = Field(default_factory=dict)
    columns_since: dict[str, ReleaseEntry] = Field(default_factory=dict)
    """The version from which each of some columns is shown."""
    rename_columns: Annotated[dict[str, str], AfterValidator(checked_renames)] = Field(
        default_factory=dict
    )
    """The name that recipients see for each of some columns."""
    row_filter: Annotated[str, AfterValidator(_row_filter)] | None = None
    purge_deleted_rows: bool | None = None
    """Whether deleted rows are kept back.

    Left out, they are, unless the whole history is shared.
    """
    simplify_types: bool = False
    inspect_every_file: bool = False
    """Has no effect, as every footer is read. Stored configs may have it."""
    access_modes: Annotated[tuple[Literal["url", "dir"], ...], OneOrMany, Field(min_length=1)] = (
        "url",
    )

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        require_distinct(self.partition_filter, "partitionFilter")
        require_distinct(self.mask_columns, "maskColumns")
        require_distinct(self.columns_since, "columnsSince")
        require_distinct(self.rename_columns, "renameColumns")
        return self

    @property
    def shares_history(self) -> bool:
        return self.cdf_enabled if self.history_shared is None else self.history_shared

    @property
    def shares_whole_history(self) -> bool:
        return self.shares_history and not self.start_version and self.history_window is None

    @property
    def sets_history(self) -> bool:
        """Whether `historyShared` is given, under either of its names."""
        return self.history_shared is not None or "cdf_enabled" in self.model_fields_set

    @property
    def restricts_columns(self) -> bool:
        changes_columns = self.columns_since or self.rename_columns
        return bool(self.columns or self.hide_columns or self.mask_columns or changes_columns)

    @property
    def renames(self) -> Renames:
        return Renames.of(self.rename_columns)

    @property
    def column_keys(self) -> ColumnKeys:
        """The keys on columns, with the names that the columns bear now."""
        written = ColumnKeys(
            self.columns or (),
            self.hide_columns,
            tuple(self.mask_columns.items()),
            tuple(Release.of(*entry) for entry in self.columns_since.items()),
        )
        return written.with_names(self.renames.current if self.rename_columns else str.lower)

    @property
    def names_columns(self) -> bool:
        """Whether a table must have certain columns for these keys to apply."""
        return any((self.partition_filter, self.row_filter, self.window, self.restricts_columns))

    @property
    def hashes(self) -> bool:
        return "hash" in self.mask_columns.values()

    @property
    def properties_used(self) -> set[str]:
        """The names of the properties that a recipient must have."""
        values = (text for texts in self.partition_filter.values() for text in texts if "$" in text)
        return {
            name for text in (*values, self.row_filter or "") for name in PROPERTY.findall(text)
        }

    @property
    def withholds_the_past(self) -> bool:
        """Whether files must go out without their deleted rows and dropped columns."""
        if self.purge_deleted_rows is None:
            return not self.shares_whole_history
        return self.purge_deleted_rows

    def require_consistent(self, location: str) -> None:
        """Raises ValueError if these keys, as those in force for a table, cannot go together."""
        if self.window and self.shares_history:
            raise ValueError(
                "window cannot go with historyShared, as rows leave it without a commit that "
                "a stream could be told of. To limit the history, use historyWindow"
            )
        try:
            checked_renames(self.rename_columns)
        except ValueError as error:
            raise ValueError(f"renameColumns: {error}") from None
        if "dir" in self.access_modes and (obstacle := self.obstacle_to_directory_access(location)):
            message = f"accessModes: dir opens the whole log, so it cannot go with {obstacle}"
            raise ValueError(message)

    def obstacle_to_directory_access(self, location: str) -> str | None:
        """Names what forbids directory credentials, which open the whole log and all files."""
        obstacles = {
            "a catalog, which alone knows the latest commits": catalog_named_by(location),
            "a local folder": any(p[0] == "/" for p in (location, *self.auxiliary_locations)),
            "partitionFilter": self.partition_filter,
            "window": self.window,
            "startVersion": self.start_version,
            "historyWindow": self.history_window is not None,
            "unshared history; set historyShared": not self.shares_history,
        }
        return next(
            (name for name, applies in obstacles.items() if applies), self._key_that_redacts
        )

    def overridden_by(self, table: "TableOptions") -> Self:
        """Gives these defaults, with what one table itself sets. Raises ValueError if they clash.

        Restrictions add up, so that filtering one more column cannot lift the schema's filter.
        """
        own = table.model_fields_set & TableOptions.model_fields.keys()
        if "cdf_enabled" in own:
            own.add("history_shared")
        update = {key: getattr(table, key) for key in own}
        for key in ("partition_filter", "mask_columns", "rename_columns"):
            pairs = (*getattr(self, key).items(), *getattr(table, key).items())
            update[key] = {column.lower(): value for column, value in pairs}
        renames = Renames.of(update["rename_columns"])
        inherited = self.releases_within(table.columns, renames)
        pairs = (*inherited.items(), *table.columns_since.items())
        update["columns_since"] = {column.lower(): entry for column, entry in pairs}
        update["hide_columns"] = (*self.hide_columns, *table.hide_columns)
        if self.history_window is not None and table.history_window is not None:
            update["history_window"] = min(self.history_window, table.history_window)
        if self.row_filter and table.row_filter:
            update["row_filter"] = f"({self.row_filter}\n) AND ({table.row_filter}\n)"
        current = renames.current
        listed = ColumnList(map(current, self.columns) if self.columns and table.columns else ())
        for name in table.columns or ():
            if listed and not listed.covers(current(name)):
                raise ValueError(f"columns: {name} is not among the columns of tableDefaults")
        if (
            self.window
            and table.window
            and self.window.column.lower() != table.window.column.lower()
        ):
            raise ValueError("window: tableDefaults has one on another column; keep one of the two")
        return self.model_copy(update=update)

    def for_table(self, name: str) -> Self:
        """Gives these keys with the versions that `columnsSince` has for one table."""
        entries = releases_for(self.columns_since, name)
        is_same = entries == self.columns_since
        return self if is_same else self.model_copy(update={"columns_since": entries})

    def releases_within(
        self, columns: Sequence[str] | None, renames: Renames
    ) -> dict[str, ReleaseEntry]:
        """Gives these defaults' releases, but for those of `columns` that a table does not list."""
        if not (self.columns_since and self.columns and columns):
            return self.columns_since
        own = {name.lower() for name in self.columns}
        narrower = ColumnList(map(renames.current, columns))
        return {
            name: entry
            for name, entry in self.columns_since.items()
            if name.lower() not in own or narrower.names_part_of(renames.current(name))
        }

    @property
    def _key_that_redacts(self) -> str | None:
        keys = {
            "columns": self.columns,
            "hideColumns": self.hide_columns,
            "maskColumns": self.mask_columns,
            "columnsSince": self.columns_since,
            "renameColumns": self.rename_columns,
            "rowFilter": self.row_filter,
            "purgeDeletedRows": self.purge_deleted_rows,
        }
        return next((key for key, value in keys.items() if value), None)
