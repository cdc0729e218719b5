"""One revision of the stored shares and recipients, as an immutable value in memory.

Its maps share their structure with the revision before, so a change costs the same however many
objects there are.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Literal, NamedTuple, get_args

import orjson
from rpds import HashTrieMap, HashTrieSet

from sharing_server.config.push import PUSH_KEYS
from sharing_server.config.recipients import IssuedSecrets, RecipientSettings
from sharing_server.config.shares import SchemaSettings, ShareSettings, TableSettings
from sharing_server.database.ledger import Ledger, LedgerEntry, is_of_a_void_grant

ObjectKind = Literal["share", "schema", "table", "recipient", "secrets"]


class Row(NamedTuple):
    """An object as it is stored: the keys that its file would have, as JSON."""

    kind: ObjectKind
    key: str
    """The object's names in lower case, between slashes."""
    document: str | None
    """The object's keys as JSON, or None if it has been deleted."""


@dataclass(frozen=True, eq=False)
class StoredSchema:
    """A schema, with its tables kept apart from its own settings."""

    settings: SchemaSettings
    tables: HashTrieMap[str, TableSettings] = field(default_factory=HashTrieMap)
    current_names: HashTrieMap[str, str] = field(default_factory=HashTrieMap)
    """The current name for each of the tables' `formerNames`."""
    digest: int = 0
    """A digest of all of its tables, in any order, so that an ETag need not read them."""
    property_uses: HashTrieMap[str, int] = field(default_factory=HashTrieMap)
    """The number of its tables whose own filters name each property."""

    def whole(self) -> SchemaSettings:
        """Gives the schema as a config would have it, with its tables."""
        tables = tuple(self.tables[name] for name in sorted(self.tables))
        return self.settings.model_copy(update={"tables": tables})

    def with_table(self, name: str, table: TableSettings | None) -> StoredSchema:
        names, earlier = self.current_names, self.tables.get(name)
        for former in map(str.lower, earlier.former_names if earlier else ()):
            names = names.remove(former) if names.get(former) == name else names
        digest = self.digest ^ _digest(earlier) ^ _digest(table)
        uses = _counted(_counted(self.property_uses, earlier, -1), table, 1)
        if table is None:
            return StoredSchema(self.settings, self.tables.discard(name), names, digest, uses)
        names = names.update({former.lower(): name for former in table.former_names})
        return StoredSchema(self.settings, self.tables.insert(name, table), names, digest, uses)


@dataclass(frozen=True, eq=False)
class StoredShare:
    """A share, with its schemas kept apart from its own settings."""

    settings: ShareSettings
    schemas: HashTrieMap[str, StoredSchema] = field(default_factory=HashTrieMap)

    def whole(self) -> ShareSettings:
        """Gives the share as a config would have it, with its schemas and tables."""
        schemas = tuple(self.schemas[name].whole() for name in sorted(self.schemas))
        return self.settings.model_copy(update={"schemas": schemas})


class StoredRecipient:
    """A recipient. Only what listings filter by is read at once, as most never call."""

    def __init__(self, document: str) -> None:
        values = orjson.loads(document)
        tokens = values.get("tokens", ())
        self._document, self.learnt_at = document, time.time()
        self.comment: str = values.get("comment", "")
        self.contact: str = values.get("contact", "")
        self.contract_ends: str | None = values.get("expires")
        self.shares = tuple(share.lower() for share in values.get("shares", ()))
        self.properties: Mapping[str, str | list[str]] = values.get("properties", {})
        self.hashes: tuple[str, ...] = tuple(token["sha256"] for token in tokens)
        self.has_push = any(map(values.get, PUSH_KEYS))
        self.expiries: tuple[str, ...] = tuple(t["expires"] for t in tokens if "expires" in t)

    def without_share(self, share: str) -> str:
        """Gives the recipient's document, less one grant."""
        values = orjson.loads(self._document)
        shares = [each for each in values["shares"] if each.lower() != share.lower()]
        return orjson.dumps(values | {"shares": shares}).decode()

    @cached_property
    def settings(self) -> RecipientSettings:
        return RecipientSettings.from_values(orjson.loads(self._document), None)


@dataclass(frozen=True, eq=False)
class Revision:
    """All that the database defines after some number of changes. Keys are in lower case."""

    number: int = 0
    stamp: str = ""
    shares: HashTrieMap[str, StoredShare] = field(default_factory=HashTrieMap)
    recipients: HashTrieMap[str, StoredRecipient] = field(default_factory=HashTrieMap)
    secrets: HashTrieMap[str, IssuedSecrets] = field(default_factory=HashTrieMap)
    owners: HashTrieMap[str, HashTrieSet[str]] = field(default_factory=HashTrieMap)
    """The recipients that have a secret, by its hash."""
    holders: HashTrieMap[str, HashTrieSet[str]] = field(default_factory=HashTrieMap)
    """The recipients that are granted a share."""
    with_push: HashTrieSet[str] = field(default_factory=HashTrieSet)
    """The recipients that have a webhook or a destination."""
    locations_mark: object = None
    """A marker that is replaced whenever a table's location has come or gone."""
    ledger: Ledger = field(default_factory=Ledger)
    learnt_at: HashTrieMap[str, float] = field(default_factory=HashTrieMap)
    """The time when this process read each share, schema and table, by key.

    Under "" is when it last read a renewed grant.
    """

    def tables(self) -> Iterator[TableSettings]:
        for share in self.shares.values():
            for schema in share.schemas.values():
                yield from schema.tables.values()

    def listed_table(self, share: str, schema: str, name: str) -> TableSettings | None:
        """Gives a table by its names in lower case."""
        schemas = self.shares[share].schemas if share in self.shares else None
        return schemas[schema].tables.get(name) if schemas and schema in schemas else None

    def locations(self) -> Iterator[str]:
        return (table.location for table in self.tables() if not table.view)

    def with_rows(self, rows: Iterable[Row]) -> Revision:
        revision, learnt = self, list[str]()
        for kind, key, document in sorted(
            rows, key=lambda row: get_args(ObjectKind).index(row.kind)
        ):
            revision = getattr(revision, f"_with_{kind}")(document, *key.split("/"))
            if kind in ("share", "schema", "table"):
                learnt.append(key)
        return revision._having_learnt(learnt)

    def with_entries(self, entries: Iterable[LedgerEntry]) -> Revision:
        entries = [*entries]
        renews = any(is_of_a_void_grant(entry) and entry.value is None for entry in entries)
        return replace(self, ledger=self.ledger.with_entries(entries))._having_learnt(
            [""] if renews else []
        )

    def with_local_entries(self, number: int, entries: Iterable[LedgerEntry]) -> Revision:
        """Takes the ledger's entries in stateDir, unless those that it has are as new."""
        if number <= self.ledger.local_number:
            return self
        ledger = self.ledger.with_local(number, entries)
        void = filter(is_of_a_void_grant, (*self.ledger.local_entries(), *ledger.local_entries()))
        renews = any(self.ledger.get(*entry[:2]) and not ledger.get(*entry[:2]) for entry in void)
        return replace(self, ledger=ledger)._having_learnt([""] if renews else [])

    def _having_learnt(self, keys: list[str]) -> Revision:
        if not keys:
            return self
        return replace(self, learnt_at=self.learnt_at.update(dict.fromkeys(keys, time.time())))

    def _with_share(self, document: str | None, name: str) -> Revision:
        if document is None:
            return replace(self, shares=self.shares.discard(name), locations_mark=object())
        settings = ShareSettings.from_values(orjson.loads(document), None)
        earlier = self.shares.get(name) or StoredShare(settings)
        return replace(self, shares=self.shares.insert(name, replace(earlier, settings=settings)))

    def _with_schema(self, document: str | None, share: str, name: str) -> Revision:
        if share not in self.shares:
            return self
        if document is None:
            return replace(self._holding(share, name, None), locations_mark=object())
        settings = SchemaSettings.from_values(orjson.loads(document), None)
        earlier = self.shares[share].schemas.get(name) or StoredSchema(settings)
        return self._holding(share, name, replace(earlier, settings=settings))

    def _with_table(self, document: str | None, share: str, schema: str, name: str) -> Revision:
        if share not in self.shares or not (stored := self.shares[share].schemas.get(schema)):
            return self
        table = TableSettings.from_values(orjson.loads(document), None) if document else None
        changed = self._holding(share, schema, stored.with_table(name, table))
        earlier = stored.tables.get(name)
        has_moved = (earlier and earlier.location) != (table and table.location)
        return replace(changed, locations_mark=object()) if has_moved else changed

    def _holding(self, share: str, name: str, schema: StoredSchema | None) -> Revision:
        stored = self.shares[share]
        schemas = stored.schemas.insert(name, schema) if schema else stored.schemas.discard(name)
        return replace(self, shares=self.shares.insert(share, replace(stored, schemas=schemas)))

    def _with_recipient(self, document: str | None, name: str) -> Revision:
        old = self.recipients.get(name) or _NOBODY
        new = StoredRecipient(document) if document else _NOBODY
        recipients = self.recipients
        return replace(
            self,
            recipients=recipients.insert(name, new) if document else recipients.discard(name),
            owners=_moved(self.owners, name, old.hashes, new.hashes),
            holders=_moved(self.holders, name, old.shares, new.shares),
            with_push=self.with_push.insert(name) if new.has_push else self.with_push.discard(name),
        )

    def _with_secrets(self, document: str | None, name: str) -> Revision:
        new = IssuedSecrets.from_values(orjson.loads(document), None) if document else None
        hashes = (
            [token.sha256 for token in each.tokens] if each else []
            for each in (self.secrets.get(name), new)
        )
        owners = _moved(self.owners, name, *hashes)
        if stored := self.recipients.get(name):  # Imported from its file, with these secrets.
            owners = _moved(owners, name, (), stored.hashes)
        secrets = self.secrets.insert(name, new) if new else self.secrets.discard(name)
        return replace(self, secrets=secrets, owners=owners)


EMPTY = Revision()
_NOBODY = StoredRecipient("{}")
_NO_NAMES: HashTrieSet[str] = HashTrieSet()


def _digest(table: TableSettings | None) -> int:
    return int.from_bytes(sha256(orjson.dumps(table.as_values())).digest()) if table else 0


def _counted(
    uses: HashTrieMap[str, int], table: TableSettings | None, step: int
) -> HashTrieMap[str, int]:
    if table is None:
        return uses
    for name in table.properties_used:
        count = (uses.get(name) or 0) + step
        uses = uses.insert(name, count) if count else uses.discard(name)
    return uses


def _moved(
    index: HashTrieMap[str, HashTrieSet[str]], name: str, old: Iterable[str], new: Iterable[str]
) -> HashTrieMap[str, HashTrieSet[str]]:
    """Gives an index that lists a name under the new keys, and no longer under the old ones."""
    for key in old:
        rest = (index.get(key) or _NO_NAMES).discard(name)
        index = index.insert(key, rest) if len(rest) else index.discard(key)
    for key in new:
        index = index.insert(key, (index.get(key) or _NO_NAMES).insert(name))
    return index
