"""The one function that says what a change of access does, whichever way it is made."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import get_args

from sharing_server.admin.consequences.callers import effects_on_callers
from sharing_server.admin.consequences.consequence import (
    About,
    Consequence,
    ConsequenceKind,
    Effect,
)
from sharing_server.admin.consequences.recipients import effects_on_recipient
from sharing_server.admin.consequences.scope import Scope
from sharing_server.admin.consequences.shares import ShareComparison
from sharing_server.state import ServerState

_MOST_NAMES_IN_ONE, _FEWEST_NAMES_IN_ONE, _MOST_NAMES_IN_ALL = 1000, 5, 20_000


def consequences_of(before: ServerState, after: ServerState, scope: Scope) -> list[Consequence]:
    """Lists all that is lifted, ended, restarted and begun between two states, in that order.

    It opens no table. Its cost follows the scope, and not how many recipients there are.
    """
    found = [*_for_holders(before, after, scope)]
    for name in sorted(scope.recipients):
        effects = effects_on_recipient(before, after, scope, name)
        found += [consequence_for("recipient", name, effect) for effect in dict.fromkeys(effects)]
    if scope.has_config:
        found += [consequence_for("config", *each) for each in effects_on_callers(before, after)]
    found = [_marked_if_stale(each, scope) for each in found]
    return sorted(found, key=lambda each: get_args(ConsequenceKind).index(each.kind))


def _marked_if_stale(consequence: Consequence, scope: Scope) -> Consequence:
    """Marks a lift as `needs_widen` if it comes of a backup, or of a folder that is out of date."""
    if consequence.kind != "lifted":
        return consequence
    if scope.is_reversed(consequence.about, consequence.subject):
        text = f"{consequence.text} That undoes a change made through the API or the console."
        return replace(consequence, text=text, needs_widen=True)
    return replace(consequence, needs_widen=True) if scope.way == "restore" else consequence


def consequence_for(about: About, name: str, effect: Effect) -> Consequence:
    """Gives the consequence of an effect on one recipient."""
    kind, key, text, needs_widen = effect
    return Consequence(kind, about, name, key, f"{name}: {text}.", [name], 1, needs_widen)


def _for_holders(before: ServerState, after: ServerState, scope: Scope) -> Iterator[Consequence]:
    """Yields the consequences of the changed shares, each with those who hold the share."""
    effects = dict.fromkeys(
        effect
        for name, places in scope.by_share().items()
        for effect in ShareComparison(before, after, scope, name).effects(places)
    )
    most = _MOST_NAMES_IN_ALL // max(len(effects), 1)
    most = min(_MOST_NAMES_IN_ONE, max(_FEWEST_NAMES_IN_ONE, most))

    @cache
    def reached(share: str, is_loss: bool) -> tuple[list[str], int]:
        holders = (before if is_loss else after).holders_of(share)
        others = [*holders.in_the_config()]
        names = sorted(islice(holders.recipients(), most)) + others
        return names, holders.count_recipients() + len(others)

    for share, subject, (kind, key, text, needs_widen) in effects:
        names, count = reached(share, kind in ("ended", "restarted"))
        if count or kind == "lifted":  # A lift reaches those who are given the share later.
            yield Consequence(kind, "share", subject, key, text, names, count, needs_widen)
