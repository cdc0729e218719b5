"""Makes a form safe to send again, to any replica.

A form is shown with a random id. Its change is stored in one transaction with a receipt for that id
and its values, and whoever sends it again gets the first reply. A secret in that reply is derived
from the id and a signing key, so that it can be given again though nothing stores it.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import TypeVar

from sharing_server.admin.administration import Administration
from sharing_server.admin.credentials import now
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import Edit
from sharing_server.config.recipients import utc_text
from sharing_server.console.forms import FormFields
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.form_receipts import FormReceipt, find_receipts, save_receipt
from sharing_server.database.tables import row_id
from sharing_server.errors import Conflict, SharingError
from sharing_server.tokens.keyring import Keyring

T = TypeVar("T")
R = TypeVar("R")

_WARNED = ".again"
_NOT_TYPED = ("etag", "shown", "confirmed")


class FormProgress(Enum):
    """How far a form has come. Its value says so to the sender of one that has failed."""

    NOTHING = "Nothing was done."
    UNKNOWN = "It is not known whether this was done. Send it again: it is not done twice."
    DONE = "This has been done."


def new_form_id() -> str:
    return secrets.token_urlsafe(32)


class Submission:
    """One sending of a form."""

    def __init__(self, sent_id: str, address: Mapping[str, str], fields: FormFields) -> None:
        """Identifies a form by its id, its page's `address`, and what was typed."""
        id = sent_id.removesuffix(_WARNED)
        self.has_id = bool(re.fullmatch(r"[\w-]{43}", id, re.ASCII))
        """Whether it came with an id. One that did not cannot be told from another."""
        self.progress = FormProgress.NOTHING
        self.is_known_to_be_new = False
        """Whether the database has said that it holds no receipt."""
        self.is_shown = False
        """Whether the page that answers it has the form again."""
        self._id = id if self.has_id else new_form_id()
        self._is_warned, self._is_given_up = sent_id.endswith(_WARNED), False
        self.fields = dict(fields)
        """The fields as they came, whatever the page then makes of them."""
        self.typed = [each for each in fields.items() if each[0] not in _NOT_TYPED]
        self._values = row_id(sorted(address.items()), sorted(self.typed))

    def id_to_show(self) -> str:
        """Gives the id for the form in the reply, so that sending that is a repeat of this."""
        self.is_shown = True
        return self._id + _WARNED * self._is_warned

    def keys(self, keyring: Keyring, sender: str) -> list[bytes]:
        """Derives the bytes of this form's secret from each signing key. The first is in use."""
        return keyring.derive("secret of a form", f"{self._id}\n{self._values}\n{sender}")

    async def earlier_receipt(self, administration: Administration | None) -> FormReceipt | None:
        """Gives the receipt of an earlier sending, if the database has one and can say so.

        It refuses, once, a form that has been carried out with other values.
        """
        found: list[FormReceipt] = []
        if self.has_id and administration and _has_database(administration):
            with suppress(DatabaseUnavailable):  # Storing looks again.
                find = partial(find_receipts, form=row_id(self._id))
                found = await administration.database.query(find, administration.invitation_queue)
                self.is_known_to_be_new = not found
        if same := [each for each in found if each.id == row_id(self._id, self._values)]:
            self.progress = FormProgress.DONE
            return same[0]
        if found and not self._is_warned:
            self._is_warned = True
            raise Conflict(
                "This form was sent before with other values, and that was done. "
                "Send it again to do this as well."
            )
        return None

    async def store(
        self, apply: Callable[[Edit[T]], Awaitable[R]], edit: Edit[T], next_page: str | None = None
    ) -> R:
        """Has `apply` store an edit together with its receipt."""

        def once(change: AccessChange) -> T:
            if not change.has_connection:
                return edit(change)
            if not save_receipt(change.connection, self._receipt(next_page)):
                raise Conflict("This form was sent before, and that was done.")
            result = edit(change)
            self.progress = FormProgress.UNKNOWN
            if self._is_given_up:  # A slow database let the sender be told that nothing was done.
                raise Conflict("The form has been given up.")
            return result

        try:
            result = await apply(once)
        except SharingError as error:
            self._is_given_up = True
            if not isinstance(error, DatabaseUnavailable):
                self.progress = FormProgress.NOTHING
            raise
        self.progress = FormProgress.DONE
        return result

    async def remember(self, administration: Administration | None, next_page: str) -> None:
        """Stores the receipt for work outside the database, which does no harm if done twice."""
        self.progress = FormProgress.DONE
        if administration and _has_database(administration):
            database, receipt = administration.database, self._receipt(next_page)

            def save() -> None:
                with database.writing(alone=False) as connection:
                    save_receipt(connection, receipt)

            with suppress(DatabaseUnavailable):
                await database.run(save, administration.invitation_queue)

    def _receipt(self, next_page: str | None) -> FormReceipt:
        id, form = row_id(self._id, self._values), row_id(self._id)
        return FormReceipt(id, form, next_page, utc_text(now()))


def _has_database(administration: Administration) -> bool:
    return administration.database.is_in_use and administration.is_database_reachable
