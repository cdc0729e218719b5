"""Compares one recipient in two states."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from ipaddress import collapse_addresses

from sharing_server.access.recipient import Recipient
from sharing_server.admin.consequences.consequence import Effect
from sharing_server.admin.consequences.filters import grows_with
from sharing_server.admin.consequences.push import effects_on_push
from sharing_server.admin.consequences.scope import Scope
from sharing_server.config.recipients import RecipientSettings, token_id, utc_text
from sharing_server.config.shares import ANY_TABLE
from sharing_server.config.table_options import TableOptions
from sharing_server.config.values import Network
from sharing_server.database.ledger import ended_grants, void_grants
from sharing_server.shares.share import Share
from sharing_server.state import ServerState


def effects_on_recipient(
    before: ServerState, after: ServerState, scope: Scope, name: str
) -> Iterator[Effect]:
    """Yields what differs by a recipient's own keys. Each text goes on from its name."""
    old, new = before.authenticator.defined(name), after.authenticator.defined(name)
    if new is None:
        if old:
            yield Effect("ended", "name", "all access ends, with every secret and invitation")
        return
    # A share that goes or comes says so itself, for all who hold it.
    had = {key: share for key, share in old.shares.items() if key in after.shares} if old else {}
    if scope.way == "import":
        yield from _returns(before, after, name, new.shares.keys() - had.keys())
    yield from effects_on_grants(had, new.shares)
    yield from effects_on_push(before, after, scope, name)
    if old is None:
        return
    yield from _properties(old, new)
    earlier, later = before.recipients[name], after.recipients[name]

    def is_named(key: str) -> bool:
        return key in later.as_values() or (name, key) in scope.removed_by_name

    for effect in effects_on_addresses(old.allowed_ips, new.allowed_ips):
        yield effect._replace(needs_widen=effect.kind == "lifted" and not is_named("allowedIps"))
    for effect in effects_on_contract(earlier.expires, later.expires):
        yield effect._replace(needs_widen=effect.kind == "lifted" and not is_named("expires"))
    if _may_rotate(after, later) and not _may_rotate(before, earlier):
        text = "it may replace its own secret"
        yield Effect("lifted", "selfRotation", text, not is_named("selfRotation"))
    yield from _secrets(earlier, later)


def effects_on_grants(old: Mapping[str, Share], new: Mapping[str, Share]) -> Iterator[Effect]:
    for key in sorted(old.keys() - new.keys()):
        yield Effect("ended", "shares", f"access to the share {old[key].name} ends")
    for key in sorted(new.keys() - old.keys()):
        yield Effect("begun", "shares", f"access to the share {new[key].name} begins")


def effects_on_contract(old: datetime | None, new: datetime | None) -> Iterator[Effect]:
    now = datetime.now(UTC)
    if old and (new is None or new > max(old, now)):
        was = f"{'ended' if old <= now else 'was to end'} at {utc_text(old)}"
        until = f"until {utc_text(new)}" if new else "without end"
        yield Effect("lifted", "expires", f"its contract {was}, and now runs {until}")
    elif new and (old is None or old > max(new, now)):
        when = "at once" if new <= now else f"at {utc_text(new)}"
        yield Effect("ended", "expires", f"its contract ends {when}, and all access with it")


def effects_on_addresses(
    old: Sequence[Network] | None, new: Sequence[Network] | None
) -> Iterator[Effect]:
    if old is not None and new is None:
        yield Effect("lifted", "allowedIps", "access is no longer limited to some addresses")
    elif old is not None and new and (added := _outside(new, old)):
        yield Effect("lifted", "allowedIps", f"access from {', '.join(map(str, added))} begins")
    if new is not None and (old is None or _outside(old, new)):
        networks = ", ".join(map(str, new))
        text = f"access ends from everywhere but {networks}" if new else "all access ends"
        yield Effect("ended", "allowedIps", text)


def _returns(
    before: ServerState, after: ServerState, name: str, gained: set[str]
) -> Iterator[Effect]:
    """Yields what an imported folder would bring back. It may just be older than the ending."""
    record, stable_id = before.revision.ledger.record_of(name), after.recipients[name].stable_id
    present = before.recipients.get(name)
    if stable_id and present and present.stable_id not in ("", stable_id):
        text = "one with another id takes its place, which may be one that was removed"
        yield Effect("lifted", "id", text, needs_widen=True)
        return
    last_stable_id = RecipientSettings.from_values(
        record.settings or {"version": 1}, None
    ).stable_id
    if stable_id and record.is_gone and last_stable_id != stable_id:
        return  # A namesake.
    if record.is_removed:
        yield Effect("lifted", "name", "it was removed, and comes back", needs_widen=True)
        return
    for share in sorted(gained):
        if has_lost(before, after, name, share):
            text = f"it had lost the share {after.shares[share].name}, and gets it again"
            yield Effect("lifted", "shares", text, needs_widen=True)


def has_lost(before: ServerState, after: ServerState, name: str, share: str) -> bool:
    """Whether a grant was ended, other than with a share that now comes back unchanged."""
    ledger = before.revision.ledger
    digests = {ledger.get(section(share), name) for section in (ended_grants, void_grants)} - {None}
    is_back = share in after.shares and share not in before.shares
    return bool(digests) and not (is_back and after.shares[share].digest in digests)


def _outside(networks: Sequence[Network], others: Sequence[Network]) -> list[Network]:
    """Gives the networks that the others do not wholly cover."""
    spans = {
        version: [
            (int(merged[0]), int(merged[-1]))
            for merged in collapse_addresses(n for n in others if n.version == version)  # type: ignore[type-var]
        ]
        for version in (4, 6)
    }

    def is_covered(network: Network) -> bool:
        first, last = int(network[0]), int(network[-1])
        return any(start <= first and last <= end for start, end in spans[network.version])

    return [network for network in networks if not is_covered(network)]


def _properties(old: Recipient, new: Recipient) -> Iterator[Effect]:
    for name in sorted(old.properties.keys() | new.properties.keys()):
        had, has = ({*each.properties.get(name, ())} for each in (old, new))
        if had == has:
            continue
        for share in (share for key, share in new.shares.items() if key in old.shares):
            if not (filtered := _filtered_by(share, name)):
                continue
            values = (", ".join(sorted(each)) or "nothing" for each in (had, has))
            cause = f"of the share {share.name}, as {name} goes from {' to '.join(values)}"
            if not had:
                yield Effect("begun", "properties", f"it gets its rows {cause}")
            elif not has or (has < had and all(grows_with(each, name) for each in filtered)):
                yield Effect("ended", "properties", f"it loses rows {cause}")
            else:
                yield Effect("lifted", "properties", f"it gets other rows {cause}")
            if had and has and any(options.shares_history for options in filtered):
                text = f"its streams of the share {share.name} must start again from a snapshot"
                yield Effect("restarted", "properties", text)


def _filtered_by(share: Share, property: str) -> list[TableOptions]:
    """Gives the keys in force for those of a share's tables that a property filters."""
    found = []
    for schema in share.schemas.values():
        if property in schema.properties_used | share.settings.table_defaults.properties_used:
            names = [ANY_TABLE] if schema.settings.discover else []
            found += [schema.options_of(table) for table in (*schema.listed.values(), *names)]  # type: ignore[arg-type]
    return [options for options in found if property in options.properties_used]


def _may_rotate(state: ServerState, recipient: RecipientSettings) -> bool:
    own_choice = recipient.self_rotation
    return state.settings.self_rotation if own_choice is None else own_choice


def _secrets(old: RecipientSettings, new: RecipientSettings) -> Iterator[Effect]:
    left = {token.sha256: token for token in new.tokens}
    for token in old.tokens:
        kept, secret = left.get(token.sha256), f"the secret {token_id(token.sha256)}"
        if kept is None or not kept.is_live():
            if token.is_live():
                yield Effect("ended", "tokens", f"{secret} stops working at once")
        elif kept.expires and (token.expires is None or kept.expires < token.expires):
            yield Effect("ended", "tokens", f"{secret} stops working at {utc_text(kept.expires)}")
        elif kept.expires != token.expires:
            until = f"until {utc_text(kept.expires)}" if kept.expires else "without end"
            yield Effect("lifted", "tokens", f"{secret} works {until}", kept.expires is None)
