"""Says in words what an entry of the trail did."""

from collections.abc import Iterator
from itertools import islice

import orjson

from sharing_server.config.document import Document

_MOST_DETAILS = 6
_MOST_ITEMS = 5
_LONGEST_VALUE = 100
_UNSPOKEN = {"version", "id", "name", "recipientId", "ended"}

_SENTENCES = {
    "config.update": "Changed the config",
    "database.restore": "Restored the database from {}",
    "job.run": "Asked for a run of the job {}",
    "table.purge": "Purged the table {}",
    "webhook.test": "Tried the webhook {}",
    "destination.test": "Tried the destination {}",
    "invitation.create": "Invited {}",
    "invitation.withdraw": "Withdrew an invitation of {}",
    "invitation.redeem": "Redeemed an invitation of {}",
    "share.ungrant": "Took the share {} from its recipients",
}
_OF_RECIPIENTS = {
    "rotate": "Rotated the secret of {}",
    "issue": "Issued a secret to {}",
    "revoke": "Revoked a secret of {}",
}
_VERBS = {"create": "Made", "delete": "Deleted"}


def summary_of(action: str, subject: str, before: Document | None, after: Document | None) -> str:
    """Gives a sentence such as "Changed the recipient acme: removed sales from shares."."""
    kind, _, verb = action.partition(".")
    if action == "table.read" and after:
        whose = f", as {after['recipient']} gets them" if after.get("recipient") else ""
        return f"Was shown {after['rows']} of the rows of {subject}{whose}."
    sentence = _SENTENCES.get(action) or _OF_RECIPIENTS.get(verb)
    noun = "secrets of" if kind == "secrets" else kind
    opening = (sentence or f"{_VERBS.get(verb, 'Changed')} the {noun} {{}}").format(subject)
    has_details = after is not None and kind not in ("invitation", "database")
    found = _differences("", before or {}, after or {}) if has_details else iter(())
    details = [*islice(found, _MOST_DETAILS + 1)]
    if len(details) > _MOST_DETAILS:
        details[-1] = "and more"
    return f"{opening}: {'; '.join(details)}." if details else f"{opening}."


def _differences(path: str, old: object, new: object) -> Iterator[str]:
    if old == new or (old in (None, "", [], {}) and new in ("", {})):
        return
    if path == "shares" and old is None and not new:
        return
    if path.endswith("secrets") and isinstance(new, list):
        yield from _of_secrets(old if isinstance(old, list) else [], new)
    elif isinstance(new, dict) and (isinstance(old, dict) or old is None):
        for key in dict.fromkeys([*new, *(old or {})]):
            if path or key not in _UNSPOKEN:
                inner = f"{path}.{key}" if path else key
                yield from _differences(inner, (old or {}).get(key), new.get(key))
    elif new is None:
        yield f"removed {path}"
    elif isinstance(new, list) and isinstance(old, list):
        had, has = ({*map(_text, each)} for each in (old, new))
        yield from ([f"added {_some(has - had)} to {path}"] if has - had else [])
        yield from ([f"removed {_some(had - has)} from {path}"] if had - has else [])
    else:
        value = _some({*map(_text, new)}) if isinstance(new, list) else _text(new)
        was = "" if old in (None, "") else f" (was {_text(old)})"
        yield f"set {path} to {value or 'nothing'}{was}"


def _of_secrets(old: list[Document], new: list[Document]) -> Iterator[str]:
    had, has = ({each["id"]: each.get("expires") for each in secrets} for secrets in (old, new))
    for id, expires in has.items():
        if id not in had:
            yield f"added the secret {id}"
        elif had[id] != expires:
            yield f"the secret {id} ends {f'at {expires}' if expires else 'never'}"
    yield from (f"removed the secret {id}" for id in had if id not in has)


def _some(texts: set[str]) -> str:
    more = len(texts) - _MOST_ITEMS
    return ", ".join(sorted(texts)[:_MOST_ITEMS]) + (f" and {more:,} more" if more > 0 else "")


def _text(value: object) -> str:
    """Gives a value in short, and without a NUL, which PostgreSQL could not store."""
    whole = value if isinstance(value, str) else orjson.dumps(value).decode()
    cut = whole if len(whole) <= _LONGEST_VALUE else f"{whole[:_LONGEST_VALUE]}…"
    return " ".join(cut.replace("\0", " ").split())
