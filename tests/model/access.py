"""Who has been given which cells, by the manual's rules. It shares no code with the server."""

from copy import deepcopy
from dataclasses import dataclass, field

from tests.model.lake import TENANTS

BY_TENANT = "tenant = ${recipient.tenant}"
ELSEWHERE = "10.0.0.0/8"
"""Addresses that no test comes from."""


@dataclass
class Person:
    """A recipient. A namesake is another one."""

    number: int
    keys: dict
    secrets: set = field(default_factory=set)


@dataclass(frozen=True)
class View:
    """What a policy leaves of a table to one recipient."""

    table: object
    tenant: str | None
    listed: set | None
    hidden: set
    has_history: bool
    since: dict
    """The version from which each of some columns is shown."""

    def cells_at(self, number):
        version = self.table.versions[number]
        rows = [row for row, tenant in version.rows.items() if self.tenant in (None, tenant)]
        columns = {*version.columns} & (self.listed or {*version.columns})
        number %= len(self.table.versions)
        withheld = {column for column, since in self.since.items() if since > number}
        return self.table.cells(rows, columns - self.hidden - withheld)

    @property
    def cells(self):
        versions = range(len(self.table.versions)) if self.has_history else [-1]
        return set().union(*map(self.cells_at, versions))


@dataclass
class Access:
    """A share is its keys with `schemas`, and a schema its keys with `tables`, each by name."""

    shares: dict = field(default_factory=dict)
    people: dict = field(default_factory=dict)
    ever_listed: set = field(default_factory=set)
    """No schema discovers these tables."""
    lost: dict = field(default_factory=dict)
    """By a recipient's name and a share's: the share as it was deleted, or None if it was taken."""
    removed: set = field(default_factory=set)
    releases: dict = field(default_factory=dict)
    """By a table's place: the `columnsSince` that the server has filled in."""

    def copy(self):
        return deepcopy(self)

    def find(self, place):
        """The keys of a share, a schema or a table, or None."""
        found = {"": self.shares}
        for kind, name in zip(("", "schemas", "tables"), place, strict=False):
            if (found := found[kind].get(name)) is None:
                return None
        return found

    def put(self, place, keys):
        kind, inner = (("", "schemas"), ("schemas", "tables"), ("tables", None))[len(place) - 1]
        if len(place) == 3 and self.find(place[:2]) is None:
            self.put(place[:2], {})
        kept = {inner: (self.find(place) or {}).get(inner, {})} if inner else {}
        (self.find(place[:-1])[kind] if kind else self.shares)[place[-1]] = deepcopy(keys) | kept
        self.ever_listed.update(place[2:])

    def delete(self, place):
        if len(place) > 1:
            del self.find(place[:-1])[("schemas", "tables")[len(place) - 2]][place[-1]]
            return
        share = self.shares.pop(place[0])
        for name, person in self.people.items():
            if place[0] in person.keys["shares"]:
                person.keys["shares"].remove(place[0])
                self.lost[name, place[0]] = share

    def put_whole_share(self, name, share):
        self.shares[name] = deepcopy(share)
        self.ever_listed.update(*(schema["tables"] for schema in share["schemas"].values()))

    def put_person(self, name, keys, number):
        """`number` is for one that is new."""
        person = self.people.setdefault(name, Person(number, {"shares": []}))
        self.lost |= {(name, s): None for s in {*person.keys["shares"]} - {*keys["shares"]}}
        person.keys = deepcopy(keys)

    def remove_person(self, name):
        self.removed.add(self.people.pop(name).number)

    def view(self, keys, place, lake):
        """For a recipient with these keys. None if it gets nothing."""
        if ELSEWHERE in keys.get("allowedIps", ()) or place[0] not in keys["shares"]:
            return None
        if (layers := self.layers(place)) is None:
            return None
        table, tenant = lake[place[2]], keys.get("properties", {}).get("tenant")
        current = {name: column for column, name in table.columns.items()}
        hidden = {name for layer in layers for name in layer.get("hideColumns", ())}
        listed = layers[-1].get("columns")
        is_filtered = any(layer.get("rowFilter") == BY_TENANT for layer in layers)
        if not hidden.union(listed or ()) <= current.keys() or (is_filtered and not tenant):
            return None
        return View(
            table,
            tenant if is_filtered else None,
            listed and {current[name] for name in listed},
            set().union(*map(table.ever_named, hidden)),
            layers[-1].get("historyShared", False),
            {
                column: entry if isinstance(entry, int) else entry["version"]
                for name, entry in self.releases.get(place, {}).items()
                for column in table.ever_named(name)
            },
        )

    def layers(self, place):
        """The keys that bind a table, with its own last. None if it is not shared."""
        if (schema := self.find(place[:2])) is None:
            return None
        own, share = schema["tables"].get(place[2]), self.shares[place[0]]
        passed_by = self.ever_listed.union(schema.get("exclude", ()))
        if own is None and not (schema.get("discover") and place[2] not in passed_by):
            return None
        binding = {} if self.is_exempt(place) else share.get("tableDefaults", {})
        return [binding, schema.get("tableDefaults", {}), own or {}]

    def is_exempt(self, place):
        return ".".join(place[1:]) in self.shares[place[0]].get("exempt", ())

    def is_filtered(self, place):
        return any(layer.get("rowFilter") == BY_TENANT for layer in self.layers(place) or ())

    def offered(self, places, lake):
        """Each cell that somebody gets, or that a tenant would who was given every share."""
        anybody = {t: {"shares": [*self.shares], "properties": {"tenant": t}} for t in TENANTS}
        callers = anybody | {name: person.keys for name, person in self.people.items()}
        views = {(c, p): self.view(keys, p, lake) for c, keys in callers.items() for p in places}
        return {(*who, cell) for who, view in views.items() if view for cell in view.cells}


def merged(keys, patch):
    """RFC 7396. It is also what a PUT has named, as the keys that it leaves out stay."""
    result = deepcopy(keys)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = (
                merged(result.get(key, {}), value) if isinstance(value, dict) else deepcopy(value)
            )
    return result
