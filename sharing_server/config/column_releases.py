"""`columnsSince`, and what a table's keys on columns were before each column was released.

A table's id follows from those keys as they were before any release, so a release leaves it alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Discriminator, Field, Tag, model_validator

from sharing_server.config.column_lists import ALL_FIELDS, ColumnList
from sharing_server.config.document import Section
from sharing_server.config.values import OneOrMany

Mask = Literal["hash", "blank", "last4", "year", "month"]
ColumnKey = Literal["columns", "hideColumns", "maskColumns"]
BEFORE_ANY_VERSION = -1

_Version = Annotated[int, Field(ge=0, lt=2**63)]


class ReleaseSettings(Section):
    """The long form of an entry of `columnsSince`."""

    version: _Version | None = None
    tables: dict[str, _Version] = Field(default_factory=dict)
    """Under `tableDefaults`, the versions of single tables. Without `version`, no other has one."""
    was_in: Annotated[tuple[ColumnKey, ...], OneOrMany] = ()
    """The keys that named the column before its release, where that cannot be told."""

    @model_validator(mode="after")
    def _has_a_version(self) -> Self:
        if self.version is None and not self.tables:
            raise ValueError("needs a version")
        return self


def _form_of(entry: Any) -> str:
    return "keys" if isinstance(entry, dict | ReleaseSettings) else "version"


ReleaseEntry = Annotated[
    Annotated[_Version, Tag("version")] | Annotated[ReleaseSettings, Tag("keys")],
    Discriminator(_form_of),
]


class Release(NamedTuple):
    """One column or field that is shown from a version on."""

    version: int
    name: str
    was_in: tuple[ColumnKey, ...] = ()

    @classmethod
    def of(cls, name: str, entry: ReleaseEntry) -> Self:
        """Reads an entry. One that is only for some tables holds nothing back from the others."""
        if isinstance(entry, int):
            return cls(entry, name.lower())
        return cls(entry.version or 0, name.lower(), tuple(sorted(entry.was_in)))


def releases_for(entries: Mapping[str, ReleaseEntry], table: str) -> dict[str, ReleaseEntry]:
    """Gives the entries that bind one table, each with that table's version."""
    found = dict(entries)
    for name, entry in entries.items():
        if isinstance(entry, ReleaseSettings) and entry.tables:
            versions = {key.lower(): version for key, version in entry.tables.items()}
            version = versions.get(table.lower(), entry.version)
            found[name] = entry.model_copy(update={"version": version, "tables": {}})
            if version is None:
                del found[name]
    return found


@dataclass(frozen=True)
class ColumnKeys:
    """A table's `columns`, `hideColumns`, `maskColumns` and `columnsSince`, in lower case."""

    listed: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    masks: tuple[tuple[str, Mask], ...] = ()
    releases: tuple[Release, ...] = ()

    def with_names(self, rename: Callable[[str], str]) -> "ColumnKeys":
        """Gives the keys with other names for their columns, and everything sorted."""
        return ColumnKeys(
            tuple(sorted({*map(rename, self.listed)})),
            tuple(sorted({*map(rename, self.hidden)})),
            tuple(sorted({(rename(name), mask) for name, mask in self.masks})),
            tuple(sorted(each._replace(name=rename(each.name)) for each in self.releases)),
        )

    def at(self, version: int) -> "ColumnKeys":
        """Gives the keys as they were written before the releases that come after a version.

        A column that is listed by its own name is taken to have been added to `columns`, and any
        other to have been under `hideColumns`. Its masks and hidden fields came with its release.
        """
        pending = [release for release in self.releases if release.version > version]
        if not pending:
            return self
        listed = self._listed_without([r.name for r in pending if "columns" not in r.was_in])
        left, unlisted = ColumnList(listed), ColumnList({*self.listed} - {*listed})
        hidden_again = {
            name.removesuffix(ALL_FIELDS)
            for _, name, was_in in pending
            if "hideColumns" in was_in or left.encloses(name) or not unlisted.names_part_of(name)
        }
        hidden = {*self.hidden, *hidden_again}
        withheld = ColumnList(hidden)

        def came_with(key: ColumnKey) -> Callable[[str], bool]:
            released = ColumnList(r.name for r in pending if key not in r.was_in)
            return lambda name: (
                released.encloses(name)
                and (withheld.encloses(name) or not left.names_part_of(name))
            )

        is_new_field, is_new_mask = came_with("hideColumns"), came_with("maskColumns")
        return replace(
            self,
            listed=listed,
            hidden=tuple(sorted(n for n in hidden if not is_new_field(n.rpartition(".")[0]))),
            masks=tuple(pair for pair in self.masks if not is_new_mask(pair[0])),
            releases=tuple(each for each in self.releases if each.version <= version),
        )

    def _listed_without(self, names: list[str]) -> tuple[str, ...]:
        """Takes columns off the list, unless none would be left: no list would show them all."""
        wildcards = {name for name in names if name.endswith(ALL_FIELDS)}.intersection(self.listed)
        columns = ColumnList(name for name in names if name not in wildcards)
        left = (each for each in self.listed if not (each in wildcards or columns.encloses(each)))
        return tuple(left) or self.listed
