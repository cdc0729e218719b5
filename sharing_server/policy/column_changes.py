"""The changes of a table's columns that leave its id alone: releases and renames."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import NamedTuple

from sharing_server.config.column_releases import BEFORE_ANY_VERSION, ColumnKeys
from sharing_server.config.renames import Renames
from sharing_server.delta.skipping.value_list import ValueList
from sharing_server.policy.masks import Masks


class ColumnRules(NamedTuple):
    """The columns to hide, list and mask."""

    hidden: tuple[str, ...]
    listed: tuple[str, ...]
    masks: Masks


@dataclass(frozen=True)
class ColumnChanges:
    """A table's keys on columns as they are written, for one with releases or renames."""

    keys: ColumnKeys = field(default_factory=ColumnKeys)
    """The keys, with the names that the columns bear now."""
    renames: Renames = field(default_factory=Renames)
    hash_key: bytes = field(default=b"", repr=False)

    def __bool__(self) -> bool:
        return bool(self.keys.releases or self.renames)

    @cached_property
    def versions(self) -> list[int]:
        """The versions at which columns are released, in order."""
        return sorted({release.version for release in self.keys.releases})

    @cached_property
    def digest(self) -> str:
        """A digest that changes with all that the table's id leaves out. Empty if nothing is."""
        parts = (self.keys, self.renames, Masks(key=self.hash_key).key_id)
        return sha256(ascii(parts).encode()).hexdigest() if self else ""

    def last_release_until(self, version: int) -> int:
        """Gives the first version that shows the same columns as one, as far as releases go."""
        position = bisect_right(self.versions, version)
        return self.versions[position - 1] if position else BEFORE_ANY_VERSION

    def in_force_at(self, version: int) -> ColumnRules:
        return _in_force(self, self.last_release_until(version))

    @cached_property
    def before_any(self) -> ColumnRules:
        """The rules as they were written before any release or rename, which ids follow from."""
        keys = self.keys.at(BEFORE_ANY_VERSION).with_names(self.renames.shown)
        return ColumnRules(keys.hidden, keys.listed, self._masks(keys))

    def _masks(self, keys: ColumnKeys) -> Masks:
        hashes = any(mask == "hash" for _, mask in keys.masks)
        return Masks(keys.masks, self.hash_key if hashes else b"")


@lru_cache(maxsize=1024)
def _in_force(changes: ColumnChanges, version: int) -> ColumnRules:
    """Gives a version's rules.

    What hides or masks a column that is yet to be released stays in force, as it also covers every
    column that once bore the name. Such a mask becomes `blank`, which needs no key.
    """
    written, keys = changes.keys, changes.keys.at(version)
    masks, kept = changes._masks(keys), set(keys.masks)
    by_name = tuple(pair if pair in kept else (pair[0], "blank") for pair in written.masks)
    hidden = ValueList.of({*keys.hidden, *written.hidden})
    return ColumnRules(hidden, ValueList.of(keys.listed), Masks(by_name, masks.key))
