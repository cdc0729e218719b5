"""Which columns are masked, and which mask fits which type. `rewrite/masking.py` applies them."""

import hmac
from dataclasses import dataclass, field
from hashlib import sha256
from typing import get_args

from sharing_server.config.renames import Renames
from sharing_server.config.share_defaults import stricter_mask
from sharing_server.config.table_options import Mask
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.columns import Column
from sharing_server.delta.schema.values import INTEGERS, TIMESTAMPS
from sharing_server.policy.column_names import restricted_by
from sharing_server.policy.refusal import inapplicable

_TEXTS = frozenset({"string", "char", "varchar"})
_DATED = (TIMESTAMPS | {"date"}, "dates and timestamps")
_FITS: dict[Mask, tuple[frozenset[str], str]] = {
    "hash": (_TEXTS | INTEGERS | {"binary"}, "strings, whole numbers and binary"),
    "last4": (_TEXTS, "strings"),
    "year": _DATED,
    "month": _DATED,
}


@dataclass(frozen=True)
class Masks:
    """A table's `maskColumns`, with one recipient's key for `hash`."""

    by_name: tuple[tuple[str, Mask], ...] = ()
    key: bytes = field(default=b"", repr=False)

    def __bool__(self) -> bool:
        return bool(self.by_name)

    @property
    def key_id(self) -> str:
        """A digest that changes with the key, and gives nothing of it away."""
        return sha256(self.key).hexdigest()[:32] if self.key else ""

    def by_column(
        self, configuration: TableConfiguration, latest: TableConfiguration, renames: Renames
    ) -> dict[Column, Mask]:
        """Gives a version's masked columns, and refuses a mask that does not fit."""
        masks: dict[Column, Mask] = {}
        for name, mask in self.by_name:
            for column in restricted_by("maskColumns", name, configuration, latest, renames):
                types, in_words = _FITS.get(mask, (frozenset({column.type}), ""))
                if column.type not in types:
                    raise inapplicable(
                        f"maskColumns: {name} is of type {column.type}, and {mask} takes {in_words}"
                    )
                if masks.setdefault(column, mask) == mask:
                    continue
                if column.physical_path not in latest.former_names.ever:
                    raise inapplicable(f"maskColumns: {column.name} would have two masks")
                masks[column] = stricter_mask(masks[column], mask)
        return masks


def masks_for(column: Column) -> list[Mask]:
    """Lists the masks that fit a column's type."""
    return [mask for mask in get_args(Mask) if mask not in _FITS or column.type in _FITS[mask][0]]


def recipient_key(mask_key: str, recipient: str) -> bytes:
    """Derives the key of one recipient's hashes. Recipients store those, so this never changes."""
    context = f"sharing-server mask 1\n{recipient}".encode(errors="backslashreplace")
    return hmac.digest(mask_key.encode(errors="backslashreplace"), context, "sha256")
