"""Turns the `tableDefaults` of a share or a schema into the fields of a form, and back."""

from collections.abc import Callable
from functools import partial

from sharing_server.config.document import Document
from sharing_server.console.forms import (
    Form,
    FormFields,
    choice_of,
    lines_of,
    pairs_of,
    text_of,
    text_of_pairs,
    with_changes,
)
from sharing_server.errors import ConfigError


def defaults_fields(values: Document) -> FormFields:
    """Gives the form's fields for the `tableDefaults` among a share's or a schema's own keys."""
    defaults = values.get("tableDefaults", {})
    return {
        **{key: text_of(defaults.get(key)) for key in ("rowFilter", "historyWindow")},
        **{key: text_of(defaults.get(key)) for key in ("columns", "hideColumns")},
        **{key: text_of_pairs(defaults.get(key, {})) for key in ("partitionFilter", "maskColumns")},
        "historyShared": choice_of(defaults.get("historyShared", defaults.get("cdfEnabled"))),
        "purgeDeletedRows": choice_of(defaults.get("purgeDeletedRows")),
    }


def with_defaults(values: Document, form: Form) -> Document:
    """Gives a share's or a schema's keys, with the defaults whose fields were edited."""
    readers: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(("rowFilter", "historyWindow"), str),
        **dict.fromkeys(("columns", "hideColumns"), lines_of),
        **dict.fromkeys(("historyShared", "purgeDeletedRows"), lambda choice: choice == "on"),
        "partitionFilter": partial(pairs_of, key="partitionFilter"),
        "maskColumns": _masks,
    }
    earlier, before = values.get("tableDefaults", {}), defaults_fields(values)
    defaults = with_changes(earlier, before, form, readers)
    if form.fields.get("historyShared", before["historyShared"]) != before["historyShared"]:
        defaults.pop("cdfEnabled", None)
    return values if defaults == earlier else values | {"tableDefaults": defaults}


def _masks(text: str) -> dict[str, str]:
    pairs = pairs_of(text, "maskColumns")
    for column, masks in pairs.items():
        if len(masks) > 1:
            raise ConfigError(f"{column} is there twice. Give it one mask.", at=["maskColumns"])
    return {column: masks[0] for column, masks in pairs.items()}
