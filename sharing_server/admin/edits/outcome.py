"""Finishes a change: records what it ends, finds its consequences, and has them reviewed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sharing_server.admin.consequences.compare import consequences_of
from sharing_server.admin.consequences.consequence import Consequence, WouldWiden
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.endings import record_endings
from sharing_server.admin.edits.reversals import track_reversals
from sharing_server.admin.plain_values import plain
from sharing_server.database.trail import TrailEntry
from sharing_server.state import ServerState

T = TypeVar("T")
Edit = Callable[[AccessChange], T]
Review = Callable[[Sequence[Consequence]], None]
"""A check of a change's consequences, which raises to keep the change from being stored."""

_ABOUT_A_RECIPIENT = ("recipient", "secrets", "invitation")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """An edit's result, with what it did or would do."""

    result: T
    consequences: list[Consequence]
    state: ServerState
    """The state that the edit leads to."""

    @property
    def needs_widen(self) -> bool:
        return any(each.needs_widen for each in self.consequences)


def refusing_to_widen(remedy: str = "") -> Review:
    """Gives the review that refuses a change which opens what it does not name."""

    def review(consequences: Sequence[Consequence]) -> None:
        if any(each.needs_widen for each in consequences):
            raise WouldWiden(consequences, remedy)

    return review


def accept_all(consequences: Sequence[Consequence]) -> None:
    """Refuses nothing: the review of a change that may widen, or that files have made already."""


def carry_out(change: AccessChange, edit: Edit[T], review: Review) -> Outcome[T]:
    """Runs an edit on a draft. Every way of changing access goes through here."""
    result = edit(change)
    record_endings(change)
    track_reversals(change)
    consequences = consequences_of(change.before, change.state, change.scope)
    review(consequences)
    _add_to_trail(change.trail, consequences)
    return Outcome(result, consequences, change.state)


def _add_to_trail(trail: Sequence[TrailEntry], consequences: Sequence[Consequence]) -> None:
    """Gives each consequence to the entry for its subject, or else for what holds that."""
    if not trail:
        return
    entries = {
        (entry.action.startswith(_ABOUT_A_RECIPIENT), entry.subject.lower()): entry
        for entry in reversed(trail)
    }
    for consequence in consequences:
        subject = consequence.subject.lower()
        holders = (subject.rsplit(".", depth)[0] for depth in range(3))
        keys = [(consequence.about == "recipient", name) for name in holders]
        entry = next((entries[key] for key in keys if key in entries), trail[0])
        entry.consequences.append(plain(consequence))
