"""What a search has looked at and found, in words that hold none of the sought values."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

Place = Literal["table", "copies", "views", "destinations"]
PLACES: tuple[Place, ...] = get_args(Place)


@dataclass(frozen=True, order=True)
class FileFinding:
    """A file that holds what is sought, or may."""

    place: Place
    file: str
    reason: str


@dataclass
class SearchOutcome:
    """The outcome of a search so far."""

    files: Counter[Place] = field(default_factory=Counter)
    bytes: int = 0
    found: list[FileFinding] = field(default_factory=list)

    def count(self, place: Place, size: int) -> None:
        self.files[place] += 1
        self.bytes += size

    def add(self, place: Place, folder: object, name: str, reason: str) -> None:
        self.found.append(FileFinding(place, f"{folder}/{without_values(name)}", reason))


def without_values(name: str) -> str:
    """Gives a file's name with `*` for the value of each partition folder."""
    return re.sub(r"=[^/]*(?=/)", "=*", name)
