"""Says, before a change is made, whose access it ends and whose streams it restarts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sharing_server.access.recipient import granted
from sharing_server.access.shares import Share, SharedTable
from sharing_server.admin.edits.change import Change
from sharing_server.admin.edits.discovery import discoverers_of, listed_locations
from sharing_server.config.recipients import ANONYMOUS, DEFAULT, token_id, utc_text
from sharing_server.errors import Forbidden
from sharing_server.policy.policy import Policy, Properties
from sharing_server.state import ServerState


@dataclass(frozen=True)
class Consequence:
    """One thing that a change does to some recipients."""

    text: str
    recipients: list[str]


def impact_of(before: ServerState, change: Change) -> list[Consequence]:
    """Empty if nobody would notice anything but a share that it was given. Blocks."""
    found: dict[str, set[str]] = defaultdict(set)
    after, touched = change.state, defaultdict(list)
    for kind, key in change.rows:
        if kind in ("recipient", "secrets"):
            for text in _for_a_recipient(before, after, key):
                found[text].add(key)
        else:
            share, *place = key.split("/")
            touched[share].append(tuple(place))
    for name, places in touched.items():
        if (old := before.shares.get(name)) is None:
            continue
        if (new := after.shares.get(name)) is None:
            found[_loss(f"the share {old.name}")].update(_holders(before, name))
            continue
        for keys, holders in _holders_by_properties(before, name).items():
            properties = dict.fromkeys(keys, ("any",))
            for text in _for_a_share(old, new, places, properties, properties):
                found[text].update(holders)
    for location in listed_locations(change, after) - listed_locations(change, before):
        for owner, schema in discoverers_of(after, location):
            if owner.name.lower() not in touched:
                text = f"{owner.name}.{schema.name} no longer discovers the table at {location}."
                found[text].update(_holders(before, owner.name.lower()))
    return [Consequence(text, sorted(names)) for text, names in sorted(found.items()) if names]


def _for_a_recipient(before: ServerState, after: ServerState, name: str) -> Iterator[str]:
    old, new = before.authenticator.defined(name), after.authenticator.defined(name)
    if old is None:
        return
    if new is None:
        yield "All access ends, and every secret and invitation stops working."
        return
    for key, share in old.shares.items():
        if key not in new.shares:
            yield _loss(f"the share {share.name}")
        elif old.properties != new.properties:
            places = [(schema,) for schema in share.schemas]
            yield from _for_a_share(share, new.shares[key], places, old.properties, new.properties)
    if new.allowed_ips is not None and (
        old.allowed_ips is None or {*old.allowed_ips} - {*new.allowed_ips}
    ):
        networks = ", ".join(map(str, new.allowed_ips))
        yield f"Access ends from everywhere but {networks}." if networks else "All access ends."
    if old.allowed_ips is not None and new.allowed_ips is None:
        yield "Access is no longer limited to some addresses."
    left = {token.sha256: token for token in after.recipients[name].tokens}
    for token in filter(lambda each: each.is_live(), before.recipients[name].tokens):
        kept = left.get(token.sha256)
        if kept is None or kept.expires != token.expires:
            end = f"at {utc_text(kept.expires)}" if kept and kept.expires else "at once"
            yield f"The secret {token_id(token.sha256)} stops working {end}."


def _holders(state: ServerState, share: str) -> list[str]:
    return [*state.recipients.holders_of(share), *holders_in_the_config(state, share)]


def _holders_by_properties(state: ServerState, share: str) -> dict[frozenset[str], list[str]]:
    """Those that have the same properties fare alike, whatever the values."""
    groups = defaultdict(list)
    for name in state.recipients.holders_of(share):
        properties = state.recipients[name].properties
        groups[frozenset(key for key, values in properties.items() if any(values))].append(name)
    for name, keys in holders_in_the_config(state, share).items():
        groups[keys].append(name)
    return groups


def holders_in_the_config(state: ServerState, share: str) -> dict[str, frozenset[str]]:
    """Those who have a share but no file or row of their own, with their properties' names."""
    own = map(state.authenticator.defined, (DEFAULT, ANONYMOUS))
    holders = {each.name: frozenset[str]() for each in own if each and share in each.shares}
    return holders | {
        f"everybody from {issuer.name}": frozenset(issuer.property_claims)
        for issuer in state.settings.oidc
        if share in granted(state.shares, issuer.shares)
    }


def _for_a_share(
    old: Share,
    new: Share,
    places: Sequence[tuple[str, ...]],
    had: Properties,
    has: Properties,
) -> Iterator[str]:
    """`places` are the schemas and tables that may have changed."""
    for schema, *table in filter(None, places):
        earlier, later = old.schemas.get(schema), new.schemas.get(schema)
        if earlier and earlier.settings.discover and not table:
            first, second = (each.any_discovered() if each else None for each in (earlier, later))
            if text := _for_a_table(first, _policy(first, had), second, _policy(second, has)):
                yield text
        for name in table or {n for each in (earlier, later) if each for n in each.listed}:
            first, second = (each.known_table(name) if each else None for each in (earlier, later))
            if text := _for_a_table(first, _policy(first, had), second, _policy(second, has)):
                yield text


def _for_a_table(
    old: SharedTable | None, was: Policy | None, new: SharedTable | None, now: Policy | None
) -> str | None:
    if not (old and was):
        part = "part of" if now and now.fingerprint else "all rows and columns of"
        return f"Access to {part} {new} begins at once." if now else None
    if not (new and now):
        return _loss(f"the table {old}")
    if was.history_shared and not now.history_shared:
        return f"Streams of {old} stop, and its earlier versions can no longer be read."
    if (old.location, was.fingerprint) != (new.location, now.fingerprint):
        streams = " Its streams must start again from a snapshot." if was.history_shared else ""
        change = f"{old} gives other rows or columns, and reads under way fail."
        return change + streams + _lifted(was, now)
    is_shorter = now.history_window is not None and (
        was.history_window is None or now.history_window < was.history_window
    )
    if was.history_shared and (is_shorter or now.start_version > was.start_version):
        return f"Less of the history of {old} is shared. A stream that is further behind fails."
    return None


def _lifted(was: Policy, now: Policy) -> str:
    """In words, the restrictions that are gone or have become others."""
    old, new = was.redaction, now.redaction
    hidden = {*old.hidden_columns} - {*new.hidden_columns}
    if new.listed_columns:
        added = {*new.listed_columns} - {*old.listed_columns} if old.listed_columns else set()
        hidden = added | hidden.intersection(new.listed_columns)
    filters = dict(was.partition_filter.allowed).items()
    lifted = [
        *(f"{name} is no longer hidden" for name in sorted(hidden)),
        *(
            ["unlisted columns are no longer hidden"]
            if old.listed_columns and not new.listed_columns
            else []
        ),
        *(
            f"{name} loses the mask {mask}"
            for name, mask in sorted({*old.masks.by_name} - {*new.masks.by_name})
        ),
        *(
            f"other partitions of {c} are shared"
            for c, v in filters
            if dict(now.partition_filter.allowed).get(c) != v
        ),
        *(["the row filter is removed"] if old.row_filter and not new.row_filter else []),
        *(["the window is removed"] if was.window and not now.window else []),
    ]
    return f" Take care: {'; '.join(lifted)}." if lifted else ""


def _policy(table: SharedTable | None, properties: Properties) -> Policy | None:
    try:
        return Policy.bind(table.options, properties, b"any") if table else None
    except Forbidden:  # It lacks a property.
        return None


def _loss(what: str) -> str:
    return f"Access to {what} ends."
