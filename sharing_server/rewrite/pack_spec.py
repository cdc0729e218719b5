"""Which pack holds a filtered copy, and under which key.

A pack is by value: it has a slice for each value in its original, whoever the recipients are. Only
where a mask hashes, and so each recipient's bytes differ, is it by member.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from sharing_server.policy.redaction import Redaction
from sharing_server.policy.slicing import Slicing


@dataclass(frozen=True)
class PackMember:
    """One recipient's place in packs."""

    key: str
    """The key under which a pack's index has its slice."""
    slice: str
    """The name of the slice whose rows it gets."""
    hash_key: bytes = field(repr=False)


@dataclass(frozen=True)
class PackSpec:
    """The packs of one version's files, under one policy."""

    slicing: Slicing
    digest: str
    """A digest of all that decides their bytes, but for the originals and the members."""
    is_by_member: bool
    redaction: Redaction

    @cached_property
    def own(self) -> PackMember | None:
        """The place of the recipient whose policy this is. None if it is `for_anybody`."""
        return self.member_for(self.redaction)

    def member_for(self, redaction: Redaction) -> PackMember | None:
        """Gives the place of a recipient with the same filter, if one slice has all of its rows."""
        with suppress(ValueError, ArithmeticError):  # That recipient is refused.
            if redaction.row_filter and (name := self.slicing.slice_for(redaction.row_filter)):
                if not self.is_by_member:
                    return PackMember(name, name, b"")
                key = sha256(f"{name}{redaction.masks.key_id}".encode()).hexdigest()[:32]
                return PackMember(key, name, redaction.masks.key)
        return None

    def members_among(self, redactions: Iterable[Redaction]) -> list[PackMember]:
        return [*dict.fromkeys(filter(None, map(self.member_for, redactions)))]
