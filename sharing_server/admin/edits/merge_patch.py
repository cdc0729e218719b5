"""Applies a JSON merge patch (RFC 7396), in which null is the way to remove a key by name."""

from typing import Any

from sharing_server.admin.consequences.scope import Place
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.views.view import View, read_only_keys
from sharing_server.config.document import Document, Section
from sharing_server.config.table_options import TableOptions
from sharing_server.errors import ConfigError

_LISTS_KEPT_IF_LEFT_OUT = ("schemas", "tables")
_DEEPEST = 10


def patched(
    change: AccessChange, subject: Place | str, view: type[View], values: Document, patch: Document
) -> Document:
    """Gives an object's keys after a patch, and tells the change which were removed by name."""
    patch = {key: value for key, value in patch.items() if key not in read_only_keys(view)}
    removed = _removed_keys(patch, view.model)
    if isinstance(defaults := patch.get("tableDefaults"), dict):
        removed |= _removed_keys(defaults, TableOptions)
    if "tableDefaults" in removed:
        removed.add("*")
    if "cdfEnabled" in removed:
        removed.add("historyShared")
    change.scope.removed_by_name.update((subject, key) for key in removed)
    emptied: Document = {key: [] for key in _LISTS_KEPT_IF_LEFT_OUT if key in removed}
    return _merged(values, patch) | emptied


def _removed_keys(patch: Document, model: type[Section]) -> set[str]:
    removed = {key for key, value in patch.items() if value is None}
    for key in sorted(removed):
        if fault := model.fault_of_key(key):
            raise ConfigError(fault, at=[key])
    return removed


def _merged(target: Any, patch: Document, depth: int = 0) -> Document:
    if depth > _DEEPEST:
        raise ConfigError(f"a patch may be nested {_DEEPEST} deep at most")
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merged(merged.get(key), value, depth + 1)
        else:
            merged[key] = value
    return merged
