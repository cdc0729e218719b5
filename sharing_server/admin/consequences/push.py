"""Compares one recipient's webhooks and destinations in two states."""

from collections.abc import Iterator

from sharing_server.admin.consequences.consequence import ConsequenceKind, Effect
from sharing_server.admin.consequences.scope import Scope
from sharing_server.config.push import PushSettings, WebhookSettings
from sharing_server.database.ledger import ENDED_PUSH
from sharing_server.database.tables import row_id
from sharing_server.push.targets import PushTarget, targets_of
from sharing_server.state import ServerState


def effects_on_push(
    before: ServerState, after: ServerState, scope: Scope, name: str
) -> Iterator[Effect]:
    """Yields the places that begin and cease to get a recipient's calls and rows."""
    old, new = (
        {(each.kind, each.name): each for each in targets_of(state, name)}
        for state in (before, after)
    )
    for key in sorted(old.keys() | new.keys()):
        had, has = old.get(key), new.get(key)
        is_same_place = had and has and place_digest(had) == place_digest(has)
        if had and not is_same_place:
            yield Effect("ended", f"{had.kind}s", f"{_subject(had)} no longer {_does(had)}")
        if has and not is_same_place:
            yield _begun(has, before, scope)
        elif had and has:
            yield from _tables(had.settings, has)
    if staying := old.keys() & new.keys():
        yield from _pauses(old[min(staying)], new[min(staying)])


def place_digest(target: PushTarget[PushSettings]) -> str:
    """Gives a digest of a recipient's name and the exact place that something sends to."""
    settings = target.settings
    place = settings.url if isinstance(settings, WebhookSettings) else settings.place
    return row_id(target.owner, target.kind, place)


def _begun(target: PushTarget[PushSettings], before: ServerState, scope: Scope) -> Effect:
    key, text = f"{target.kind}s", f"{_subject(target)} {_does(target)}"
    was_ended = before.revision.ledger.get(ENDED_PUSH, place_digest(target))
    if was_ended and scope.way in ("import", "restore"):
        return Effect("lifted", key, f"{text} again, which a request had ended", needs_widen=True)
    if target.kind == "destination" and target.known.allowed_ips is not None:
        return Effect("lifted", key, f"{text}, where its allowedIps do not hold")
    return Effect("begun", key, text)


def _pauses(had: PushTarget[PushSettings], has: PushTarget[PushSettings]) -> Iterator[Effect]:
    """Yields what a change of the recipient's secrets or addresses does to all of its push."""
    subject = "its webhooks and destinations"
    has_lost_secrets = bool(had.known.tokens) and not has.known.tokens
    if has.obstacle and not had.obstacle:
        yield Effect("ended", "destinations", f"{subject} are paused")
    elif had.obstacle and not has.obstacle:
        kind: ConsequenceKind = "lifted" if has_lost_secrets else "begun"
        yield Effect(kind, "destinations", f"{subject} are no longer paused", has_lost_secrets)
    elif has_lost_secrets and not has.obstacle:
        text = f"it has no secret left, but {subject} go on until they or its grants are removed"
        yield Effect("ended", "tokens", text)


def _tables(old: PushSettings, target: PushTarget[PushSettings]) -> Iterator[Effect]:
    new, key, subject = target.settings, f"{target.kind}s", _subject(target)
    if old.tables is not None and new.tables is None:
        yield Effect("lifted", key, f"{subject} is no longer limited to some tables", True)
    elif added := [name for name in new.tables or () if not old.covers(name)]:
        yield Effect("lifted", key, f"{subject} also gets {', '.join(added)}")
    if new.tables is not None and not (old.tables and all(map(new.covers, old.tables))):
        yield Effect("ended", key, f"{subject} gets only {', '.join(new.tables)}")


def _subject(target: PushTarget[PushSettings]) -> str:
    return f"the {target.kind} {target.name}"


def _does(target: PushTarget[PushSettings]) -> str:
    verb = "reports its changes to" if target.kind == "webhook" else "delivers its rows to"
    return f"{verb} {target.settings.place}"
