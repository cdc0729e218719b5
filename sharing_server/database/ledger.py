"""The ledger: what has been ended, and must stay ended whatever files and backups say later.

It also holds the files as a server last saw them, by which it tells what an edit has ended.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from rpds import HashTrieMap

from sharing_server.config.recipients import parse_moment, token_id

UNLISTED = "unlisted"
"""The full name that a table was last listed under, by its location."""
ENDED_SECRETS = "ended secrets"
"""The time at which a secret ends or has ended, by its id."""
REVOKED_LAST = "revoked last"
"""The newest secret that was revoked, by its recipient's label. A rotation takes after it."""
ENDED_SESSIONS = "ended sessions"
"""The time at which a session that was signed out would have expired, in milliseconds."""
RECIPIENTS = "recipients"
"""A `RecipientRecord`, by name."""
COLUMN_NAMES = "column names"
"""Each physical column of a table with all names that it has borne, by the table's id and place."""
REPLACED_VALUES = "replaced values"
"""Digests of the keys that requests have changed since the last import, by their object."""
ENDED_PUSH = "ended push"
"""The places that requests have taken from a recipient's webhooks and destinations, as digests."""
SEEN_SHARES = "seen shares"
"""The keys of each share of the config, by its name."""
SEEN_CONFIG = "seen config"
"""The config's other keys that give access."""
SHARED_LOGS = "shared logs"
"""The name of the file that marks the local folder in which all replicas keep derived logs."""
WAITING_TRAIL = "waiting trail"
"""The trail of one change that was made while the database was away. Only stateDir has these."""


def ended_grants(share: str) -> str:
    """Names the section of those who lost a share: with its digest if it was deleted, else ""."""
    return f"ended grants/{share.lower()}"


def void_grants(share: str) -> str:
    """Names the section of those who still name a deleted share, each with its digest then."""
    return f"void grants/{share.lower()}"


class LedgerEntry(NamedTuple):
    """One fact of the ledger."""

    section: str
    key: str
    value: Any
    """The fact's value, with JSON's types. None for a fact that no longer holds."""


def is_of_a_void_grant(entry: LedgerEntry) -> bool:
    return entry.section.startswith(void_grants(""))


class RecipientRecord(NamedTuple):
    """The record that tells a recipient from the earlier ones of its name."""

    generation: int = 1
    """The number of recipients that have had the name."""
    settings: dict[str, Any] | None = None
    """The recipient's keys as last seen, unless the database holds it."""
    is_gone: bool = False
    is_removed: bool = False
    """Whether it is gone by a command or a request. A file that is merely missing may return."""


_Sections: TypeAlias = "HashTrieMap[str, HashTrieMap[str, Any]]"
_NOTHING: HashTrieMap[str, Any] = HashTrieMap()


@dataclass(frozen=True, eq=False)
class Ledger:
    """The entries of the database, and over them those in stateDir that it does not have yet."""

    stored: _Sections = field(default_factory=HashTrieMap)
    local: _Sections = field(default_factory=HashTrieMap)
    local_number: int = 0
    """A number that grows with each change of the entries in stateDir."""

    def get(self, section: str, key: str) -> Any:
        local = self.local.get(section) or _NOTHING
        return local[key] if key in local else (self.stored.get(section) or _NOTHING).get(key)

    def section(self, name: str) -> dict[str, Any]:
        """Gives the entries of one section that still hold, by key."""
        layers = (sections.get(name) or _NOTHING for sections in (self.stored, self.local))
        merged = {key: value for layer in layers for key, value in layer.items()}
        return {key: value for key, value in merged.items() if value is not None}

    def entries(self) -> Iterator[LedgerEntry]:
        for name in sorted({*self.stored, *self.local}):
            yield from (LedgerEntry(name, *each) for each in sorted(self.section(name).items()))

    def local_entries(self) -> list[LedgerEntry]:
        return [
            LedgerEntry(name, *each) for name, keys in self.local.items() for each in keys.items()
        ]

    def with_entries(self, entries: Iterable[LedgerEntry]) -> Ledger:
        """Gives the ledger with more stored entries, which supersede those from stateDir."""
        stored, local = self.stored, self.local
        for section, key, value in entries:
            keys = stored.get(section) or _NOTHING
            keys = keys.discard(key) if value is None else keys.insert(key, value)
            stored = stored.insert(section, keys)
            if section in local:
                local = local.insert(section, local[section].discard(key))
        return replace(self, stored=stored, local=local)

    def with_local(self, number: int, entries: Iterable[LedgerEntry]) -> Ledger:
        """Gives the ledger with these entries in place of all that it had from stateDir."""
        sections: dict[str, dict[str, Any]] = {}
        for section, key, value in entries:
            sections.setdefault(section, {})[key] = value
        local = HashTrieMap({name: HashTrieMap(keys) for name, keys in sections.items()})
        return replace(self, local=local, local_number=number)

    def end_of_secret(self, sha256: str) -> datetime | None:
        layers = (sections.get(ENDED_SECRETS) or _NOTHING for sections in (self.stored, self.local))
        moments = [moment for layer in layers if (moment := layer.get(token_id(sha256)))]
        return parse_moment(min(moments)) if moments else None

    def record_of(self, recipient: str) -> RecipientRecord:
        return RecipientRecord(**self.get(RECIPIENTS, recipient) or {})

    def label_of(self, recipient: str) -> str:
        """Gives the label of a recipient's stored usage and invitations.

        No namesake has the same.
        """
        record = self.get(RECIPIENTS, recipient)
        generation = record["generation"] if record else 1
        return recipient if generation == 1 else f"{recipient}#{generation}"

    def name_for(self, label: str) -> str:
        """Gives the name to show for a label, with `#` and a number for an earlier namesake."""
        name, _, generation = label.partition("#")
        if self.get(RECIPIENTS, name) is None:  # An identity provider's names may hold a "#".
            return label
        return name if label == self.label_of(name) else f"{name}#{generation or 1}"

    def label_for(self, shown: str) -> str:
        """Gives the label that `name_for` shows as some text."""
        if ":" in shown:
            return shown
        return shown.lower().removesuffix("#1") if "#" in shown else self.label_of(shown.lower())


Remember = Callable[[Callable[[Ledger], list[LedgerEntry]]], Awaitable[None]]
"""A callback that writes the entries which a function makes of the latest ledger."""
