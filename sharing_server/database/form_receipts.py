"""Stores which forms have been carried out. A receipt holds no field of its form, and no secret."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, select

from sharing_server.config.recipients import utc_text
from sharing_server.database.connection import upsert
from sharing_server.database.tables import form_receipts

_REMEMBERED = timedelta(days=7)


@dataclass(frozen=True)
class FormReceipt:
    """A row of the table `form_receipts`."""

    id: str
    """A digest of the form's id with its values."""
    form: str
    """A digest of the form's id alone."""
    next_page: str | None
    """The relative URL that the reply led to. None if the reply was a secret."""
    time: str


def save_receipt(connection: Connection, receipt: FormReceipt) -> bool:
    """Stores a receipt and forgets old ones. It says whether there was none with its id."""
    oldest = utc_text(datetime.now(UTC) - _REMEMBERED)
    connection.execute(form_receipts.delete().where(form_receipts.c.time < oldest))
    insert = upsert(connection, form_receipts).values(asdict(receipt)).on_conflict_do_nothing()
    return bool(connection.execute(insert.returning(form_receipts.c.id)).all())


def find_receipts(connection: Connection, form: str) -> list[FormReceipt]:
    rows = connection.execute(select(form_receipts).filter_by(form=form)).mappings()
    return [FormReceipt(**row) for row in rows]
