"""Works out a folder's columns and partitions from its files, or says which two disagree."""

from collections.abc import Sequence

import orjson

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.derived.commits import TableShape
from sharing_server.derived.folders.footers import FolderFile
from sharing_server.derived.folders.partitions import partition_type
from sharing_server.derived.folders.schemas import SchemaClash, field_of, merged, struct_of
from sharing_server.errors import UnsupportedTable


class FilesDisagree(UnsupportedTable):
    """Two files of a folder cannot be in one table.

    Only the detail names them: a path or a column may be of what a policy hides from the caller.
    """

    def __init__(self, about: str, detail: str) -> None:
        super().__init__(
            f"Two files of this folder have {about}. The provider must rewrite or remove one.",
            detail=detail,
        )


def grown_shape(earlier: TableConfiguration, new: Sequence[FolderFile]) -> TableShape | None:
    """Gives a table's shape with the columns of some new files. None if they do not fit in."""
    keys = [column.name for column in earlier.partition_columns]
    if any(list(file.partition) != keys for file in new):
        return None
    struct = orjson.loads(earlier.schema.text)
    try:
        for text in dict.fromkeys(file.schema.text for file in new):
            struct = merged(struct, orjson.loads(text))
    except SchemaClash:
        return None
    for column in earlier.partition_columns:
        if partition_type(_values(new, column.name), column.type) != column.type:
            return None
    return TableShape(struct, keys)


def shape_of(files: Sequence[FolderFile]) -> TableShape:
    """Gives the shape that all of a folder's files have together."""
    first, keys = files[0], list(files[0].partition)
    if other := next((file for file in files if list(file.partition) != keys), None):
        raise FilesDisagree(
            "different partition folders", f"{first.file.name} and {other.file.name}"
        )
    if len({key.lower() for key in keys}) < len(keys):
        raise UnsupportedTable(
            "This folder has two partition keys of one name. The provider must rename one.",
            detail=first.file.name,
        )
    examples: dict[str, str] = {}
    for file in files:
        examples.setdefault(file.schema.text, file.file.name)
    struct = struct_of([])
    for text, name in examples.items():
        try:
            struct = merged(struct, orjson.loads(text))
        except SchemaClash:
            raise _clash(examples, text, name) from None
    if not struct["fields"]:
        raise UnsupportedTable(
            "This folder's files have no columns but its partitions. The provider must add one."
        )
    partitions = [field_of(key, partition_type(_values(files, key), None)) for key in keys]
    return TableShape(struct_of([*struct["fields"], *partitions]), keys)


def _values(files: Sequence[FolderFile], key: str) -> set[str]:
    return {value for file in files if (value := file.partition[key]) is not None}


def _clash(examples: dict[str, str], text: str, name: str) -> FilesDisagree:
    for other_text, other_name in examples.items():
        try:
            merged(orjson.loads(other_text), orjson.loads(text))
        except SchemaClash as clash:
            detail = f"{clash.column} is {clash.one} in {other_name}, and {clash.other} in {name}"
            return FilesDisagree("schemas that clash", detail)
    raise AssertionError("a merged schema has only what one of its parts has")
