"""The part of the policy editor that says what becomes of each column."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from sharing_server.config.document import Document
from sharing_server.config.renames import Renames
from sharing_server.console.forms import Form, FormFields, field_name
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.errors import ConfigError
from sharing_server.policy.column_index import dotted_names
from sharing_server.policy.column_names import leaves_named_by, leaves_once_named
from sharing_server.policy.masks import masks_for

SHOWN, HIDDEN = "shown", "hidden"
_EMPTIED = ("string", "char", "varchar", "binary")
COLUMN_KEYS = ("columns", "hideColumns", "maskColumns")
LATER_COLUMNS = "onlyListed"
"""The field that says whether later columns stay private: "on", "off", or "" to follow the rest."""


@dataclass(frozen=True)
class ColumnField:
    """The field of one column."""

    field: str
    name: str
    type: str
    choices: list[str]
    is_blanked_to_null: bool
    """Whether the mask blank gives nulls, and not empty values."""
    inherited: str
    """The choice that the share's and the schema's defaults make for the column."""


class ColumnForm:
    """Turns `columns`, `hideColumns` and `maskColumns` into a choice for each column, and back."""

    def __init__(self, values: Document, defaults: Document, source: TableConfiguration) -> None:
        renames = Renames.of(defaults.get("renameColumns", {}) | values.get("renameColumns", {}))
        self._values, self._inherits_list = values, "columns" in defaults
        self._named_by = cache(
            lambda entry: (
                leaves_named_by(renames.current(entry), source)
                or leaves_named_by(renames.shown(entry), source)
            )
        )
        self._once_named = cache(
            lambda entry: set[str]().union(
                *(leaves_once_named(f(entry), source) for f in (renames.current, renames.shown))
            )
        )
        self._fates: dict[str, str] = {}
        self.columns = []
        own_fate, inherited_fate = self._fates_under(values), self._fates_under(defaults)
        for name, column in dotted_names(source.schema.columns):
            if name in self._fates:  # A column a.b beside a struct a. A policy's name means both.
                continue
            fate = self._fates[name] = own_fate(name)
            choices = [*dict.fromkeys([SHOWN, HIDDEN, *masks_for(column), fate])]
            is_null = column.type not in _EMPTIED or column in source.partition_columns
            field, inherited = field_name("column", name), inherited_fate(name)
            self.columns.append(
                ColumnField(field, name, column.type_text, choices, is_null, inherited)
            )
        self.strays = {
            field_name("stray", f"{key} {entry}"): (key, entry)
            for key in COLUMN_KEYS
            for entry in values.get(key, ())
            if not self._named_by(entry)
        }
        """Entries that name no column, as after a rename. Only an admin may drop them."""

    def fields(self) -> FormFields:
        fields = {column.field: self._fates[column.name] for column in self.columns}
        later = "on" if self.has_list else ""
        return fields | dict.fromkeys(self.strays, "") | {LATER_COLUMNS: later}

    @property
    def has_list(self) -> bool:
        return "columns" in self._values

    @property
    def later_choices(self) -> dict[str, str]:
        if self._inherits_list:
            by_default = {"off" if self.has_list else "": "Stay private, as the defaults say"}
            return by_default | {"on": "Stay private, whatever the defaults come to say"}
        undecided = {} if self.has_list else {"": "Are shared, unless you hide or mask one now"}
        return undecided | {"on": "Stay private", "off": "Are shared"}

    def lists(self, form: Form) -> bool:
        """Whether the form keeps later columns private. Hiding or masking one is taken as a yes."""
        if form[LATER_COLUMNS] or self.has_list:
            return form[LATER_COLUMNS] == "on"
        return any(
            form.fields.get(column.field, SHOWN) not in (SHOWN, self._fates[column.name])
            for column in self.columns
        )

    def values(self, form: Form) -> Document:
        """Gives the `columns`, `hideColumns` and `maskColumns` that a form's choices amount to.

        An entry for a whole struct stays while it still holds, as it covers later fields too.
        """
        is_listing = self.lists(form)
        dropped = {stray for field, stray in self.strays.items() if form[field]}
        fates = {column.name: form[column.field] for column in self.columns}

        def entries(
            key: str, earlier: Iterable[str], wanted: set[str], adds: bool = True
        ) -> list[str]:
            kept = [e for e in earlier if self._meant(key, e) <= wanted and (key, e) not in dropped]
            missing = wanted.difference(*(self._meant(key, entry) for entry in kept))
            return [*kept, *(name for name in fates if adds and name in missing)]

        def having(fate: str) -> set[str]:
            return {name for name in fates if fates[name] == fate}

        inherited = {column.name for column in self.columns if column.inherited == HIDDEN}
        if not (visible := fates.keys() - having(HIDDEN) - inherited):
            raise ConfigError("Leave at least one column to share.", at=["columns"])
        listed, hidden, masks = (self._values.get(key, {}) for key in COLUMN_KEYS)
        keys = {
            "columns": entries("columns", listed, visible) if is_listing else [],
            "hideColumns": entries("hideColumns", hidden, having(HIDDEN), adds=not is_listing),
            "maskColumns": {
                name: mask
                for mask in sorted({*fates.values(), *masks.values()} - {SHOWN, HIDDEN})
                for name in entries(
                    "maskColumns", (key for key in masks if masks[key] == mask), having(mask)
                )
            },
        }
        fate_of = self._fates_under({key: each for key, each in keys.items() if each})
        for name in sorted(having(SHOWN) - inherited):
            if fate_of(name) != SHOWN:
                raise ConfigError(
                    f"{name} once had the name of a column that is hidden or masked. To share it, "
                    "hide the other, and keep columns that are added later private.",
                    at=["columns"],
                )
        return keys

    def _meant(self, key: str, entry: str) -> set[str]:
        named = self._named_by(entry)
        return named if key == "columns" or not named else named | self._once_named(entry)

    def _fates_under(self, keys: Document) -> Callable[[str], str]:
        """Gives a function that says what some keys make of a column. The first mask counts."""
        listed, hidden, masked = (
            {
                name: entry
                for entry in [*keys.get(key, ())][::-1]
                for name in self._meant(key, entry)
            }
            for key in COLUMN_KEYS
        )

        def fate_of(name: str) -> str:
            if name in hidden or ("columns" in keys and name not in listed):
                return HIDDEN
            return str(keys["maskColumns"][masked[name]]) if name in masked else SHOWN

        return fate_of
