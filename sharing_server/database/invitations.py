"""Stores invitations. Of a link's code only the hash is kept."""

from dataclasses import asdict, dataclass

from sqlalchemy import Connection, select, tuple_

from sharing_server.database.connection import upsert
from sharing_server.database.tables import invitations


@dataclass(frozen=True)
class StoredInvitation:
    """An invitation as a row of the table `invitations`."""

    id: str
    code_hash: str
    recipient: str
    """The recipient's label in the ledger: its name, unless an earlier recipient had that."""
    recipient_id: str
    """The id of the recipient that it was made for. It is no good for a later namesake."""
    terms: str
    """The kind of secret that it gives, and for how long, as JSON."""
    created: str
    created_by: str
    expires: str
    redeemed: str | None = None
    withdrawn: str | None = None


def save_invitation(connection: Connection, invitation: StoredInvitation) -> None:
    row = asdict(invitation)
    insert = upsert(connection, invitations).values(row)
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=row))


def find_invitations(
    connection: Connection,
    count: int = 1,
    before: tuple[str, str] | None = None,
    **equal: str | None,
) -> list[StoredInvitation]:
    """Gives the invitations whose columns have some values, the newest first.

    `before` is the `created` and `id` of the last one on an earlier page.
    """
    order = invitations.c.created, invitations.c.id
    query = select(invitations).filter_by(**equal).order_by(*(c.desc() for c in order))
    if before:
        query = query.where(tuple_(*order) < before)
    return [StoredInvitation(**row) for row in connection.execute(query.limit(count)).mappings()]


def withdraw_invitations(connection: Connection, recipient: str, time: str) -> None:
    """Withdraws all of a recipient's invitations that are still open."""
    unused = invitations.update().filter_by(recipient=recipient, redeemed=None, withdrawn=None)
    connection.execute(unused.where(invitations.c.expires > time).values(withdrawn=time))
