"""Turns a table's keys into the fields of the policy editor, and back."""

from collections.abc import Iterable
from dataclasses import dataclass

from sharing_server.config.document import Document
from sharing_server.config.table_options import ALL_FIELDS
from sharing_server.console.forms import Fields, Form, as_typed, lines_of, text_of, with_changes
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.errors import ConfigError
from sharing_server.policy.column_names import dotted_names
from sharing_server.policy.masks import masks_for

SHOWN, HIDDEN = "shown", "hidden"
FIELD_OF_KEY = {
    **dict.fromkeys(("columns", "hideColumns", "maskColumns"), "columns"),
    "partitionFilter": "partitionFilter",
    "window": "windowColumn",
}

_TEXTS = dict.fromkeys(("location", "comment", "rowFilter", "historyWindow"), str)


@dataclass(frozen=True)
class ColumnField:
    """The field that says what becomes of one column."""

    field: str
    name: str
    type: str
    choices: list[str]


class PolicyForm:
    """For one table. Without its configuration, what names columns is left as it is."""

    def __init__(
        self, values: Document, source: TableConfiguration | None, shares_history: bool
    ) -> None:
        self._values, self._shares_history = values, shares_history
        leaves = [*dotted_names(source.schema.columns)] if source else []
        self.columns = [
            ColumnField(
                _field("column", name), name, column.type_text, [SHOWN, HIDDEN, *masks_for(column)]
            )
            for name, column in leaves
        ]
        for column in self.columns:  # A struct's mask, or one that no longer fits.
            column.choices.extend({self._fate(column.name)} - {*column.choices})
        names = [column.name for column in source.partition_columns] if source else []
        names += [
            n for n in values.get("partitionFilter", ()) if n.lower() not in map(str.lower, names)
        ]
        self.partitions = {_field("partition", name): name for name in names}
        dated = (
            [c.name for c in source.schema.columns if c.type in {"date", *TIMESTAMPS}]
            if source
            else []
        )
        dated += [values["window"]["column"]] if "window" in values else []
        self.window_choices = {"": "No window"} | {name: name for name in dated}

    def fields(self) -> Fields:
        values, window = self._values, self._values.get("window", {})
        filters = {name.lower(): each for name, each in values.get("partitionFilter", {}).items()}
        return {
            **{key: values.get(key, "") for key in _TEXTS},
            **{key: "on" * is_on for key, is_on in self._switches().items()},
            **{column.field: self._fate(column.name) for column in self.columns},
            **{
                field: text_of(filters.get(name.lower())) for field, name in self.partitions.items()
            },
            "onlyListed": "on" * ("columns" in values),
            "windowColumn": window.get("column", ""),
            "windowDays": window.get("last", "").removesuffix("d"),
        }

    def values(self, form: Form) -> Document:
        before = {name: as_typed(text) for name, text in self.fields().items()}
        edited = {name for name in before if form.fields.get(name, before[name]) != before[name]}
        values = with_changes(self._values, before, form, _TEXTS)
        values |= {key: bool(form[key]) for key in edited.intersection(self._switches())}
        if self.columns and edited & {"onlyListed", *(column.field for column in self.columns)}:
            values |= self._column_keys(form)
        for field in edited.intersection(self.partitions):
            name, filters = self.partitions[field], values.get("partitionFilter", {})
            others = {key: each for key, each in filters.items() if key.lower() != name.lower()}
            values["partitionFilter"] = others | (
                {name: lines} if (lines := lines_of(form[field])) else {}
            )
        if edited & {"windowColumn", "windowDays"}:
            column, days = form["windowColumn"], form["windowDays"].strip()
            if bool(column) != days.isdecimal() or (days and not column):
                raise ConfigError(
                    "A window needs both a column and a number of days.", at=["window"]
                )
            values["window"] = {"column": column, "last": f"{days}d"} if column else {}
        return {key: value for key, value in values.items() if value not in ({}, [])}

    def _switches(self) -> dict[str, bool]:
        own = {key: self._values.get(key, False) for key in ("purgeDeletedRows", "simplifyTypes")}
        return own | {"historyShared": self._shares_history}

    def _fate(self, name: str) -> str:
        values = self._values
        is_listed = "columns" not in values or _is_covered(name, values["columns"])
        if not is_listed or _is_covered(name, values.get("hideColumns", ())):
            return HIDDEN
        masks = values.get("maskColumns", {})
        return next((mask for key, mask in masks.items() if _is_covered(name, [key])), SHOWN)

    def _column_keys(self, form: Form) -> Document:
        """An entry for a whole struct stays while it still holds, as it covers later fields too."""
        is_listing = bool(form["onlyListed"])
        fates = {
            # One that the table has gained since the form was shown has no field.
            column.name: form.fields.get(
                column.field, HIDDEN if is_listing else self._fate(column.name)
            )
            for column in self.columns
        }

        def entries(earlier: Iterable[str], wanted: set[str], *, adds: bool = True) -> list[str]:
            covered = {
                entry: {name for name in fates if _is_covered(name, [entry])} for entry in earlier
            }
            kept = [entry for entry, names in covered.items() if names and names <= wanted]
            return [*kept, *(n for n in fates if adds and n in wanted and not _is_covered(n, kept))]

        def having(fate: str) -> set[str]:
            return {name for name in fates if fates[name] == fate}

        values, visible = self._values, fates.keys() - having(HIDDEN)
        if not visible:
            raise ConfigError("Leave at least one column to share.", at=["columns"])
        masks = values.get("maskColumns", {})
        return {
            "columns": entries(values.get("columns", ()), visible) if is_listing else [],
            "hideColumns": entries(
                values.get("hideColumns", ()), having(HIDDEN), adds=not is_listing
            ),
            "maskColumns": {
                name: mask
                for mask in sorted({*fates.values()} - {SHOWN, HIDDEN})
                for name in entries((key for key in masks if masks[key] == mask), having(mask))
            },
        }


def _is_covered(name: str, entries: Iterable[str]) -> bool:
    """Whether a column is named by one of some entries, or lies in a struct that is."""
    paths = (entry.lower().removesuffix(ALL_FIELDS) for entry in entries)
    return any(f"{name.lower()}.".startswith(f"{path}.") for path in paths)


def _field(kind: str, name: str) -> str:
    """A browser does not send every character of a field's name back as it was."""
    return f"{kind}-{name.encode(errors='replace').hex()}"
