"""Finds the table or the recipient that an operator names."""

from sharing_server.access.recipient import Recipient
from sharing_server.errors import ConfigError, NotFound
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState


def name_parts(name: str) -> tuple[str, str, str]:
    """Splits a table's full name into share, schema and table. Only the share may hold periods."""
    match name.rsplit(".", 2):
        case [share, schema, table]:
            return share, schema, table
    raise ConfigError(f'"{name}" is not a table\'s full name, like sales.eu.people')


async def shared_table(state: ServerState, name: str) -> SharedTable:
    """Finds a table by its full name, whoever is granted it."""
    share, schema, table = name_parts(name)
    try:
        found = await Recipient("", state.shares).schema(share, schema).table(table)
    except NotFound:
        found = None
    if found is None and name.lower() in map(str.lower, state.shares.reserved.unlisted.values()):
        raise NotFound(
            f'the table "{name}" was unlisted, and is not shared until it is listed again'
        )
    if found is None:
        raise NotFound(f'there is no table "{name}"; `sharing-server check` lists them')
    return found


def known_recipient(state: ServerState, name: str, claims: str = "") -> Recipient:
    """Finds a recipient by name. `claims` is for a federated one, whose name is ISSUER:SUBJECT."""
    issuer, colon, subject = name.partition(":")
    recipient = (
        state.authenticator.named(name, claims)
        if colon
        else state.authenticator.defined(name.lower())
    )
    if recipient and recipient.name.lower() == name.lower():
        return recipient
    if colon and subject:
        raise NotFound(f'"{issuer}" admits no "{subject}" with the claims {claims or "{}"}')
    raise NotFound(f'there is no recipient "{name}"')
