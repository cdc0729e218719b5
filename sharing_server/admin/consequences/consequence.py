"""One consequence of a change, and the error that refuses a change for some."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sharing_server.errors import Conflict

ConsequenceKind = Literal["lifted", "ended", "restarted", "begun"]
About = Literal["share", "recipient", "config"]

_MOST_NAMES_IN_WORDS = 5
_MOST_IN_A_MESSAGE = 20


class Effect(NamedTuple):
    """A consequence before it is known whom it reaches."""

    kind: ConsequenceKind
    key: str
    text: str
    needs_widen: bool = False


@dataclass(frozen=True)
class Consequence:
    """One thing that a change does to some recipients."""

    kind: ConsequenceKind
    """Whether a restriction is lifted, access is ended or begun, or streams are restarted."""
    about: About
    subject: str
    """The full name of a share, schema, table or recipient."""
    key: str
    """The key of the config that it follows from."""
    text: str
    recipients: list[str] = field(default_factory=list)
    """The names of those whom it reaches. Of very many, only some."""
    recipient_count: int = 0
    needs_widen: bool = False
    """Whether it opens something that the change did not name."""

    def __str__(self) -> str:
        return self.in_words("nobody yet")

    def in_words(self, nobody: str) -> str:
        """Gives one line, which ends in `nobody` if no recipient is known to be reached."""
        if self.about != "share":
            return f"{self.kind}: {self.text}"
        shown = self.recipients[:_MOST_NAMES_IN_WORDS]
        more = self.recipient_count - len(shown)
        whom = ", ".join(shown) + (f" and {more:,} more" if more else "")
        return f"{self.kind}: {self.text} For {whom or nobody}."


class WouldWiden(Conflict):
    """The refusal of a change that would lift a restriction which it does not name."""

    def __init__(self, consequences: Sequence[Consequence], remedy: str) -> None:
        self.consequences = [*consequences]
        lines = [str(each) for each in consequences if each.needs_widen]
        if (more := len(lines) - _MOST_IN_A_MESSAGE) > 0:
            lines[_MOST_IN_A_MESSAGE:] = [f"And {more:,} more."]
        opening = "Nothing was stored, as this would open what it does not name:"
        super().__init__("\n".join([opening, *lines, remedy]))
