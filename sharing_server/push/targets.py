"""A webhook or a destination with its recipient, and the tables that it gets."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from sharing_server.access.recipient import Recipient
from sharing_server.config.push import (
    ENCRYPTED_PREFIX,
    REFERENCE,
    DestinationSettings,
    PushKind,
    PushSettings,
    WebhookSettings,
)
from sharing_server.config.recipients import RecipientSettings, utc_text
from sharing_server.database.tables import row_id
from sharing_server.errors import Forbidden, PushFailed, SharingError
from sharing_server.shares.share import SharedTable
from sharing_server.state import ServerState
from sharing_server.telemetry.audit import Event, new_request_id
from sharing_server.tokens.encryption import decrypted

SettingsT = TypeVar("SettingsT", bound=PushSettings, covariant=True)


@dataclass(frozen=True, eq=False)
class PushTarget(Generic[SettingsT]):
    """One webhook or destination, as one state of the server has it."""

    state: ServerState
    owner: str
    """The name of its recipient."""
    name: str
    settings: SettingsT

    @property
    def kind(self) -> PushKind:
        return "webhook" if isinstance(self.settings, WebhookSettings) else "destination"

    @cached_property
    def known(self) -> RecipientSettings:
        return self.state.recipients[self.owner]

    @cached_property
    def owner_id(self) -> str:
        """An id of its recipient that no namesake has, and that outlasts a rotation."""
        label = self.state.revision.ledger.label_of(self.owner)
        return row_id(self.owner, self.known.stable_id or label)

    @property
    def obstacle(self) -> str | None:
        """The reason why the recipient gets nothing at all, if there is one.

        One that never pulls needs no secret. But if it has some, their end is that of its access.
        """
        known = self.known
        if known.expires and known.expires.timestamp() <= time.time():
            return f"The recipient's contract ended at {utc_text(known.expires)}."
        if known.allowed_ips == ():
            return "The recipient's allowedIps is empty, which ends all of its access."
        if known.tokens and not any(token.is_live() for token in known.tokens):
            return "All of the recipient's secrets have expired."
        return None

    @property
    def recipient(self) -> Recipient:
        recipient = self.state.authenticator.defined(self.owner)
        assert recipient
        return recipient

    def require_access(self) -> None:
        if self.obstacle:
            raise Forbidden(self.obstacle)

    async def tables(self) -> dict[str, SharedTable]:
        """Gives the recipient's tables that `tables` takes in, by their names in lower case."""
        found: dict[str, SharedTable] = {}
        for share in self.recipient.shares.values():
            for schema in share.schemas.values():
                prefix = f"{share.name}.{schema.name}.".lower()
                if self.settings.tables is None:
                    tables = await schema.tables()
                else:
                    names = [n.lower().removeprefix(prefix) for n in self.settings.tables]
                    named = [await schema.table(n) for n in names if "." not in n and n != "*"]
                    tables = await schema.tables() if "*" in names else [*filter(None, named)]
                found |= {str(table).lower(): table for table in tables}
        return found

    async def warnings(self) -> list[str]:
        """Says what an operator should know of it: why it gets nothing, or less than it names."""
        found = [self.obstacle] if self.obstacle else []
        for name in self.settings.tables or ():
            share, schema, table = name.rsplit(".", 2)
            try:
                if table == "*":
                    self.recipient.schema(share, schema)
                else:
                    await self.recipient.grant(share, schema, table)
            except SharingError as error:
                found.append(f"{self.owner} cannot have {name} now. {error.message}")
        return found

    def unusable_secrets(self) -> Iterator[str]:
        """Says which of its secrets this process cannot decrypt or look up. May block."""
        for key, text in self.settings.secrets.items():
            try:
                self.secret(text)
            except PushFailed as error:
                yield f"It lacks its {key}: {error.detail}."

    def secret(self, text: str) -> str:
        """Decrypts one of its secrets, or looks up a reference. May block for a file."""
        if text.startswith(ENCRYPTED_PREFIX):
            if (secret := decrypted(self.state.keyring, self.owner, text)) is None:
                raise _unreadable("none of signingKeys opens it; put the earlier key back")
            return secret
        if (reference := REFERENCE.fullmatch(text)) is None:
            return text
        source, name = reference.groups()
        try:
            found = os.environ[name] if source == "env" else Path(name).read_text("utf-8-sig")
        except (KeyError, OSError, UnicodeError):
            raise _unreadable(f"{text} is not set, or cannot be read") from None
        return found.strip()

    @contextmanager
    def audited(
        self, audit: Callable[[Event], None], action: str, table: SharedTable | None = None
    ) -> Iterator[Event]:
        """Surrounds one call or delivery, and records it however it ends."""
        event = Event(new_request_id(), action, self.settings.place, self.owner, door=self.kind)
        if table:
            event.share, event.schema, event.table = event.granted = table.names
        started = time.monotonic()
        try:
            yield event
            event.status = 200
        except Exception as error:
            event.error_code = getattr(error, "code", SharingError.code)
            raise
        finally:
            event.seconds = time.monotonic() - started
            audit(event)


Webhook = PushTarget[WebhookSettings]
Destination = PushTarget[DestinationSettings]


def targets_of(state: ServerState, owner: str) -> Iterator[Webhook | Destination]:
    """Yields a recipient's webhooks and then its destinations, each by name."""
    if known := state.recipients.get(owner):
        for name, webhook in sorted(known.webhooks.items()):
            yield PushTarget(state, owner, name, webhook)
        for name, destination in sorted(known.destinations.items()):
            yield PushTarget(state, owner, name, destination)


def external_id(name: str, recipient: RecipientSettings) -> str | None:
    """Gives the id that a recipient's role must ask for. No request can choose it."""
    return row_id("external id", name, recipient.stable_id) if recipient.stable_id else None


def _unreadable(detail: str) -> PushFailed:
    return PushFailed("The server cannot read a secret. The provider must mend it.", detail=detail)
