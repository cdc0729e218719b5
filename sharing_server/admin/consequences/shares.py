"""Compares one share in two states."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from sharing_server.admin.consequences.columns import renamings
from sharing_server.admin.consequences.consequence import Effect
from sharing_server.admin.consequences.offers import Offer, discovered_at, keys_written_in, offer_of
from sharing_server.admin.consequences.options import endings, lifts
from sharing_server.admin.consequences.scope import Place, Scope
from sharing_server.admin.consequences.views import view_effects
from sharing_server.config.shares import ANY_TABLE
from sharing_server.shares.share import Share, SharedSchema
from sharing_server.state import ServerState
from sharing_server.storage.location import Location


class ShareEffect(NamedTuple):
    """An effect on all who hold a share."""

    share: str
    subject: str
    effect: Effect


class ShareComparison:
    """One share before and after a change, compared for its effects.

    These reach those who hold the share, or discover its tables elsewhere.
    """

    def __init__(self, before: ServerState, after: ServerState, scope: Scope, name: str) -> None:
        self._before, self._scope, self._name = before, scope, name
        self._old, self._new = before.shares.get(name), after.shares.get(name)
        deleted = () if self._old else (n for n in scope.by_share() if n not in after.shares)
        self._replaced = [*filter(None, map(before.shares.get, deleted))]
        """The shares that go in the change that makes this one, as when one is renamed."""

    def effects(self, places: set[Place]) -> Iterator[ShareEffect]:
        """Yields the effects of the change on this share.

        `places` are the schemas and tables that may differ by keys of their own.
        """
        old, new = self._old, self._new
        if new is None:
            if old:
                yield self._on(old.name, Effect("ended", "shares", "access to this share ends"))
            return
        if old:
            yield from self._defaults(old, new)
        schemas = {place[0] for place in places if len(place) == 1}
        if old and _binding_keys(old) != _binding_keys(new):
            schemas |= {*old.schemas, *new.schemas}
        tables = {(place[0], place[1]) for place in places if len(place) == 2}
        for name in sorted(schemas):
            earlier, later = old.schemas.get(name) if old else None, new.schemas.get(name)
            yield from self._schema(earlier, later)
            if old and earlier and later and self._has_other_defaults(earlier, later):
                tables |= {(name, table) for table in later.listed}
        yield from self._tables(sorted(tables))

    def _defaults(self, old: Share, new: Share) -> Iterator[ShareEffect]:
        first, second = (
            Offer(share.name, None, defaults, {(self._name,): defaults})
            for share, defaults in ((each, each.settings.table_defaults) for each in (old, new))
        )
        for effect in self._lifts(first, second):
            yield self._on(new.name, effect, "in schemas that are added later, ")

    def _schema(
        self, earlier: SharedSchema | None, later: SharedSchema | None
    ) -> Iterator[ShareEffect]:
        old, new = self._old, self._new
        assert new
        had, has = ({*each.settings.discover} if each else set() for each in (earlier, later))
        if old and earlier:
            for place in sorted(had - has):
                ended = Effect("ended", "discover", f"the tables in {place} are no longer shared")
                yield self._on(f"{old.name}.{earlier.name}", ended)
        if later is None:
            return
        anything = offer_of(new, later, ANY_TABLE)
        for place in sorted(has - had):
            yield self._begun(anything, f"the tables in {place}", "discover")
            yield from self._unlike(anything, self._discoverers_of(place))
        if not (old and earlier):
            return
        if _has_moved_within(had - has, has - had) and earlier.settings.exclude:
            text = "its tables get other names, so exclude may no longer match them"
            yield self._on(f"{new.name}.{later.name}", Effect("lifted", "exclude", text, True))
        if had & has:
            yield from self._exclusions(earlier, later, f"{new.name}.{later.name}")
            names = {ANY_TABLE, *self._exempt_in(later), *self._released_in(earlier, later)}
            for name in sorted(names - {*earlier.listed, *later.listed}):
                yield from self._changed(offer_of(old, earlier, name), offer_of(new, later, name))
        else:
            for effect in self._lifts(offer_of(old, earlier, ANY_TABLE), anything):
                yield self._on(
                    f"{new.name}.{later.name}", effect, "in tables that are added later, "
                )

    def _exclusions(
        self, earlier: SharedSchema, later: SharedSchema, subject: str
    ) -> Iterator[ShareEffect]:
        had, has = ({p.lower() for p in each.settings.exclude} for each in (earlier, later))
        is_named = "exclude" in later.settings.model_fields_set or (
            ((self._name, later.name.lower()), "exclude") in self._scope.removed_by_name
        )
        for pattern in sorted(had - has):
            text = f"the tables that {pattern} excluded are discovered"
            yield self._on(subject, Effect("lifted", "exclude", text, not is_named))
        for pattern in sorted(has - had):
            text = f"the discovered tables that {pattern} excludes are no longer shared"
            yield self._on(subject, Effect("ended", "exclude", text))

    def _tables(self, names: list[tuple[str, str]]) -> Iterator[ShareEffect]:
        pairs = [(_listed(self._old, *name), _listed(self._new, *name)) for name in names]
        left = [old for old, new in pairs if old and (not new or new.location != old.location)]
        left += [
            offer_of(share, schema, table)
            for share in self._replaced
            for schema in share.schemas.values()
            for table in schema.listed
        ]
        gone = {offer.location: offer for offer in left}
        for old, new in pairs:
            if old and new and old.view and new.view and old.view.tables == new.view.tables:
                yield from self._changed(old, new)
            elif new and (not old or new.location != old.location):
                yield from self._arrived(old, new, gone.get(new.location))
            elif old and new:
                yield from self._changed(old, new)
            elif old:
                yield self._on(old.name, Effect("ended", "tables", "access to this table ends"))

    def _arrived(self, old: Offer | None, new: Offer, gone: Offer | None) -> Iterator[ShareEffect]:
        """Yields the effects of a table name that is new, or has another location.

        `gone` had that location until this change.
        """
        assert new.location
        forerunners = [gone] if gone else []
        for found in discovered_at(self._before, new.location):
            if found.name.lower() == new.name.lower():
                old = old or found
                continue
            share = found.name.rsplit(".", 2)[0].lower()
            if share == self._name or self._before.shares[share] in self._replaced:
                forerunners.append(found)
            text = f"{found.name}: it is no longer discovered, as {new.name} lists its location."
            yield ShareEffect(share, found.name, Effect("ended", "discover", text))
        if old:
            yield from self._changed(old, new)
        if old is None:
            yield self._begun(new, "this table", "tables")
        elif old.location != new.location:
            what = "its new view" if new.view else f"the table at {new.location}"
            yield self._begun(new, what, "tables", is_moved=True)
        else:
            return
        yield from self._unlike(new, forerunners)

    def _discoverers_of(self, place: str) -> list[Offer]:
        """Gives what the shares that this one replaces made of the tables in a folder."""
        return [
            offer_of(share, schema, ANY_TABLE)
            for share in self._replaced
            for schema in share.schemas.values()
            if place in schema.settings.discover
        ]

    def _unlike(self, new: Offer, forerunners: list[Offer]) -> Iterator[ShareEffect]:
        """Yields what a table lifts, compared with the first of those that it replaces."""
        for forerunner in forerunners[:1]:
            for effect in self._lifts(forerunner, new):
                yield self._on(new.name, effect, f"unlike {forerunner.name}, which it replaces, ")

    def _changed(self, old: Offer, new: Offer) -> Iterator[ShareEffect]:
        options = old.options, new.options
        for effect in (*self._lifts(old, new), *endings(*options), *renamings(*options)):
            yield self._on(new.name, effect)
        for effect in view_effects(old.view, new.view) if old.view else ():
            needs_widen = effect.kind == "lifted" and not self._is_named("view", old, new)
            yield self._on(new.name, effect._replace(needs_widen=needs_widen))
        has_streams = old.options.shares_history and new.options.shares_history
        if has_streams and (old.location, old.fingerprint) != (new.location, new.fingerprint):
            text = "its streams must start again from a snapshot"
            yield self._on(new.name, Effect("restarted", "id", text))
        elif has_streams and old.mask_key != new.mask_key and all(o.hashes for o in options):
            text = "the hashes of its released columns change, and its streams go on with new ones"
            yield self._on(new.name, Effect("ended", "maskKey", text))

    def _begun(self, offer: Offer, what: str, key: str, *, is_moved: bool = False) -> ShareEffect:
        assert self._new
        _, schema, table = offer.name.rsplit(".", 2)
        is_restored = self._scope.way == "restore"
        if is_restored and self._old and offer.location in self._before.shares.reserved.unlisted:
            text = "it was unlisted, and is shared again"
            return self._on(offer.name, Effect("lifted", "tables", text, needs_widen=True))
        if is_moved and self._new.settings.exempts(schema, table):
            text = f"its exemption from the share's defaults passes to {what}"
            return self._on(offer.name, Effect("lifted", "exempt", text, needs_widen=True))
        if (
            not offer.options.properties_used
            and not (is_restored and self._old is None)
            and not self._new.settings.exempts(schema, table)
            and self._has_tenants
        ):
            text = (
                f"every recipient gets the same rows of {what}, while other tables of this share "
                f"have a ${{recipient.…}} filter. Give it one, or put {schema}.{table} under the "
                "share's exempt"
            )
            return self._on(offer.name, Effect("lifted", "rowFilter", text, needs_widen=True))
        part = "part of" if offer.fingerprint else "all rows and columns of"
        return self._on(offer.name, Effect("begun", key, f"access to {part} {what} begins"))

    def _lifts(self, old: Offer, new: Offer) -> Iterator[Effect]:
        self._scope.check_effort()
        for effect in lifts(old.options, new.options):
            yield effect._replace(needs_widen=not self._is_named(effect.key, old, new))

    def _is_named(self, key: str, old: Offer, new: Offer) -> bool:
        """Whether a change names a lift: no layer has lost the key without saying so."""
        later_layers = [*new.layers.values()]
        for depth, (place, layer) in enumerate(old.layers.items()):
            is_kept = depth < len(later_layers) and key in keys_written_in(later_layers[depth])
            is_removed = not self._scope.removed_by_name.isdisjoint({(place, key), (place, "*")})
            if key in keys_written_in(layer) and not (is_kept or is_removed):
                return False
        return True

    def _has_other_defaults(self, earlier: SharedSchema, later: SharedSchema) -> bool:
        assert self._old and self._new
        return _binding_keys(self._old) != _binding_keys(self._new) or (
            earlier.settings.table_defaults.as_values() != later.settings.table_defaults.as_values()
        )

    def _exempt_in(self, schema: SharedSchema) -> set[str]:
        """Gives the tables of a schema that are exempt in either state."""
        shares, prefix = filter(None, (self._old, self._new)), f"{schema.name.lower()}."
        entries = (entry.lower() for share in shares for entry in share.settings.exempt)
        return {entry.removeprefix(prefix) for entry in entries if entry.startswith(prefix)}

    def _released_in(self, earlier: SharedSchema, later: SharedSchema) -> set[str]:
        """Gives the tables whose own versions under the defaults' `columnsSince` have changed."""
        assert self._old and self._new

        def versions(share: Share, schema: SharedSchema) -> set[tuple[str, str, int]]:
            return {
                (table.lower(), column.lower(), version)
                for defaults in (share.settings.table_defaults, schema.settings.table_defaults)
                for column, entry in defaults.columns_since.items()
                if not isinstance(entry, int)
                for table, version in entry.tables.items()
            }

        return {each[0] for each in versions(self._old, earlier) ^ versions(self._new, later)}

    @cached_property
    def _has_tenants(self) -> bool:
        return any(share.properties_used for share in filter(None, (self._old, self._new)))

    def _on(self, subject: str, effect: Effect, lead: str = "") -> ShareEffect:
        self._scope.check_effort()
        text = f"{subject}: {lead}{effect.text}."
        return ShareEffect(self._name, subject, effect._replace(text=text))


def _listed(share: Share | None, schema: str, table: str) -> Offer | None:
    if share and (found := share.schemas.get(schema)) and table in found.listed:
        return offer_of(share, found, table)
    return None


def _has_moved_within(earlier: set[str], later: set[str]) -> bool:
    """Whether one of some folders is replaced by one that holds it, or that it holds."""
    pairs = product(map(Location.parse, earlier), map(Location.parse, later))
    return any(old.contains(new) or new.contains(old) for old, new in pairs)


def _binding_keys(share: Share) -> tuple[object, ...]:
    return share.settings.table_defaults.as_values(), share.settings.exempt
