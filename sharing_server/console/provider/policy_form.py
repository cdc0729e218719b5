"""Turns a table's keys into the fields of the policy editor, and back."""

from sharing_server.config.document import Document
from sharing_server.console.forms import (
    Form,
    FormFields,
    as_typed,
    choice_of,
    field_name,
    lines_of,
    name_in,
    pairs_of,
    text_of,
    text_of_pairs,
    with_changes,
)
from sharing_server.console.provider.column_form import (
    COLUMN_KEYS,
    HIDDEN,
    LATER_COLUMNS,
    ColumnForm,
)
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.values import TIMESTAMPS
from sharing_server.errors import ConfigError, Unavailable

FIELD_OF_KEY = {
    **dict.fromkeys(COLUMN_KEYS, "columns"),
    "partitionFilter": "partitionFilter",
    "window": "windowColumn",
}

_TEXTS = dict.fromkeys(("location", "format", "comment", "rowFilter", "historyWindow"), str)
_MOST_DIGITS = 18
_COLUMN_FIELDS = ("column-", "partition-", LATER_COLUMNS)


class PolicyForm:
    """The policy editor's fields for one table.

    Without the table's configuration, what names columns is left as it is.
    """

    def __init__(
        self,
        values: Document,
        defaults: Document,
        source: TableConfiguration | None,
        shares_history: bool,
    ) -> None:
        self._values, self._defaults, self._shares_history = values, defaults, shares_history
        self.columns = ColumnForm(values, defaults, source) if source else None
        names = [column.name for column in source.partition_columns] if source else []
        known = {name.lower() for name in names}
        names += [name for name in values.get("partitionFilter", ()) if name.lower() not in known]
        self.partitions = {field_name("partition", name): name for name in names}
        dated = (
            [c.name for c in source.schema.columns if c.type in {"date", *TIMESTAMPS}]
            if source
            else []
        )
        dated += [values["window"]["column"]] if "window" in values else []
        window = defaults.get("window")
        none = (
            f"As the defaults say: {window['last']} by {window['column']}"
            if window
            else "No window"
        )
        self.window_choices = {"": none} | {name: name for name in dated}

    def fields(self) -> FormFields:
        values, window = self._values, self._values.get("window", {})
        filters = {name.lower(): each for name, each in values.get("partitionFilter", {}).items()}
        return {
            **{key: values.get(key, "") for key in _TEXTS},
            **{key: "on" if is_on else "" for key, is_on in self._switches().items()},
            **(self.columns.fields() if self.columns else {}),
            **{
                field: text_of(filters.get(name.lower())) for field, name in self.partitions.items()
            },
            "columnsSince": text_of_pairs(self._release_versions()),
            "renameColumns": text_of_pairs(values.get("renameColumns", {})),
            "purgeDeletedRows": choice_of(values.get("purgeDeletedRows")),
            "windowColumn": window.get("column", ""),
            "windowDays": window.get("last", "").removesuffix("d"),
        }

    def take(self, form: Form) -> None:
        """Fills in the fields that a form lacks or has left alone.

        Raises if it has edited a column that the table does not show just now.
        """
        shown, current = form.shown, self.fields()
        lost = [
            field
            for field, value in form.fields.items()
            if field.startswith(_COLUMN_FIELDS)
            and field not in current
            and value != shown.get(field, "")
        ]
        columns = self.columns
        was_shown = any(field.startswith("column-") for field in shown)
        unseen = [c.field for c in columns.columns if c.field not in form.fields] if columns else []
        form.start_from(current, keeps_others=columns is None)
        if columns and was_shown and (lost or (columns.lists(form) and not columns.has_list)):
            form.fields |= dict.fromkeys(unseen, HIDDEN)
        if form["windowColumn"]:
            self.window_choices.setdefault(form["windowColumn"], form["windowColumn"])
        if lost and columns is None:
            raise Unavailable(
                "The table's columns cannot be read just now. "
                "Your choices are kept: save again once it opens."
            )
        if lost:
            names = ", ".join(sorted({name_in(field) for field in lost} - {""}))
            raise ConfigError(
                f"The table no longer has {names}. Columns that are new to this form have been "
                "set to hidden. Check them, and save again.",
                at=["columns"],
            )

    def unshown_fields(self, form: Form) -> FormFields:
        """Gives the choices for columns that cannot be listed just now, so that none is lost."""
        if self.columns:
            return {}
        fields = form.fields.items()
        return {
            f: v for f, v in fields if f.startswith(_COLUMN_FIELDS) and f not in self.partitions
        }

    def values(self, form: Form) -> Document:
        """Gives the table's keys, with those whose fields were edited."""
        before = {name: as_typed(text) for name, text in self.fields().items()}
        edited = {name for name in before if form.fields.get(name, before[name]) != before[name]}
        values = with_changes(self._values, before, form, _TEXTS)
        values |= {key: bool(form[key]) for key in edited.intersection(self._switches())}
        if "purgeDeletedRows" in edited:
            choices = {"on": True, "off": False}
            values["purgeDeletedRows"] = choices.get(form["purgeDeletedRows"])
        if self.columns and edited.intersection(self.columns.fields()):
            values |= self.columns.values(form)
        for field in edited.intersection(self.partitions):
            name, filters = self.partitions[field], values.get("partitionFilter", {})
            others = {key: each for key, each in filters.items() if key.lower() != name.lower()}
            lines = lines_of(form[field])
            values["partitionFilter"] = others | ({name: lines} if lines else {})
        if edited & {"windowColumn", "windowDays"}:
            column, days = form["windowColumn"], form["windowDays"].strip()
            if column and not days.isdecimal():
                raise ConfigError("A window needs a number of days.", at=["windowDays"])
            if days and not column and "windowColumn" not in edited:  # Or all rows would be shared.
                raise ConfigError("Choose the column that the days go by.", at=["window"])
            values["window"] = {"column": column, "last": f"{days}d"} if column else {}
        if "renameColumns" in edited:
            values["renameColumns"] = _single_values(form, "renameColumns")
        values = {key: value for key, value in values.items() if value not in ({}, [], None)}
        if "columnsSince" in edited:  # Even if it is empty: left out, it would stay.
            values["columnsSince"] = self._releases(form)
        return values

    def _release_versions(self) -> dict[str, str]:
        entries = self._values.get("columnsSince", {}).items()
        return {
            name: str(entry.get("version", 0) if isinstance(entry, dict) else entry)
            for name, entry in entries
        }

    def _releases(self, form: Form) -> Document:
        """Gives `columnsSince` with the form's versions. A long entry keeps its other keys."""
        releases: Document = {}
        for name, text in _single_values(form, "columnsSince").items():
            if not (text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS):
                raise ConfigError(f'"{text}" is not a version of the table.', at=["columnsSince"])
            entry = self._values.get("columnsSince", {}).get(name)
            releases[name] = (
                entry | {"version": int(text)} if isinstance(entry, dict) else int(text)
            )
        return releases

    def _switches(self) -> dict[str, bool]:
        simplifies = (self._defaults | self._values).get("simplifyTypes", False)
        return {"simplifyTypes": simplifies, "historyShared": self._shares_history}


def _single_values(form: Form, key: str) -> dict[str, str]:
    pairs = pairs_of(form[key], key)
    for column, values in pairs.items():
        if len(values) > 1:
            raise ConfigError(f"{column} is there twice.", at=[key])
    return {column: values[0] for column, values in pairs.items()}
