"""All recipients that have a name of their own, from files and from the database."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from datetime import UTC, datetime, timedelta

from sharing_server.config.recipients import IssuedSecrets, RecipientSettings, TokenSettings
from sharing_server.database.revision import Revision

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_UNTIL_FILES_ARE_READ = timedelta(seconds=3)


class KnownRecipients(Mapping[str, RecipientSettings]):
    """The recipients' settings by name, each with all of its secrets, the newest last.

    Where a file and the database have the same name, the database's stays in force.
    """

    def __init__(
        self,
        files: Mapping[str, RecipientSettings],
        revision: Revision,
        earlier: "KnownRecipients | None" = None,
    ) -> None:
        self.files, self._revision = files, revision
        now = time.time()
        self._read_at: dict[str, float] = {
            name: earlier._read_at[name]
            if earlier is not None and earlier.files.get(name) is file
            else now
            for name, file in files.items()
        }
        self._ledger_of_files = revision.ledger
        """The ledger as it was when the files were read."""
        self.file_owners: dict[str, set[str]] = defaultdict(set)
        """The names of the recipients whose files have a secret, by its hash."""
        self._file_holders: dict[str, set[str]] = defaultdict(set)
        for name, file in files.items():
            for token in file.tokens:
                self.file_owners[token.sha256].add(name)
            for share in file.shares:
                self._file_holders[share.lower()].add(name)

    def with_revision(self, revision: Revision) -> "KnownRecipients":
        recipients = copy(self)
        recipients._revision = revision
        return recipients

    def owners_of(self, sha256: str) -> list[str]:
        """Gives the names of the recipients that have a secret with this hash."""
        names = {*self.file_owners.get(sha256, ()), *(self._revision.owners.get(sha256) or ())}
        return [n for n in names if n in self and any(t.sha256 == sha256 for t in self[n].tokens)]

    def learnt_at(self, name: str) -> float:
        """Gives when this process read a recipient's keys as they are now, or 0 if it has none."""
        stored = self._revision.recipients.get(name)
        return stored.learnt_at if stored else self._read_at.get(name, 0)

    def is_ended(self, sha256: str) -> bool:
        """Whether the ledger has an end for the secret with this hash."""
        return self._revision.ledger.end_of_secret(sha256) is not None

    def naming(self, share: str) -> Iterator[str]:
        """Yields the recipients that have a share among their `shares`, in no particular order."""
        stored = self._revision.recipients
        yield from (n for n in self._file_holders.get(share.lower(), ()) if n not in stored)
        yield from self._revision.holders.get(share.lower()) or ()

    def count_naming(self, share: str) -> int:
        stored = self._revision.recipients
        files = sum(name not in stored for name in self._file_holders.get(share.lower(), ()))
        return files + len(self._revision.holders.get(share.lower()) or ())

    def with_push(self) -> list[str]:
        """Gives the names of the recipients that have a webhook or a destination."""
        stored = self._revision.recipients
        files = (name for name, file in self.files.items() if file.has_push)
        return [*(name for name in files if name not in stored), *self._revision.with_push]

    def has_property(self, name: str, property: str) -> bool:
        """Whether a recipient has a value for a property.

        It is quick for thousands, as it leaves the rest of a stored recipient unread.
        """
        return any(
            (self._revision.recipients.get(name) or self.files[name]).properties.get(property, ())
        )

    def __getitem__(self, name: str) -> RecipientSettings:
        stored = self._revision.recipients.get(name)
        settings = stored.settings if stored else self.files[name]
        issued = None if stored else self._revision.secrets.get(name)
        tokens = _all_tokens(settings, issued) if issued else settings.tokens
        tokens = tuple(replaced_at(token, self._end_of(name, token.sha256)) for token in tokens)
        if tokens == settings.tokens:
            return settings
        return settings.model_copy(update={"tokens": tokens})

    def _end_of(self, name: str, sha256: str) -> datetime | None:
        """Gives the time at which the ledger ends a secret, if it does.

        A command's rotation reaches the ledger before its file is read. The old secret then lasts
        until the file brings the new one, or for a few seconds.
        """
        end = self._revision.ledger.end_of_secret(sha256)
        is_in_file = (
            name in self.file_owners.get(sha256, ()) and name not in self._revision.recipients
        )
        if end and is_in_file and end != self._ledger_of_files.end_of_secret(sha256):
            return end + _UNTIL_FILES_ARE_READ
        return end

    def __contains__(self, name: object) -> bool:
        return name in self.files or name in self._revision.recipients

    def __iter__(self) -> Iterator[str]:
        yield from self.files
        yield from (name for name in self._revision.recipients if name not in self.files)

    def __len__(self) -> int:
        stored = self._revision.recipients
        return len(stored) + sum(name not in stored for name in self.files)


def ending_by(token: TokenSettings, moment: datetime | None) -> TokenSettings:
    """Gives a token that expires no later than a moment, and is otherwise the same."""
    if moment is None or (token.expires and token.expires <= moment):
        return token
    return token.model_copy(update={"expires": moment})


def replaced_at(token: TokenSettings, moment: datetime | None) -> TokenSettings:
    """Marks a token as replaced, and has it expire by a moment. Without one, it stays as it is."""
    return ending_by(token, moment).model_copy(update={"replaced": True}) if moment else token


def _all_tokens(file: RecipientSettings, issued: IssuedSecrets) -> tuple[TokenSettings, ...]:
    """Gives a file's own tokens, and those that the database has issued to its recipient.

    Whoever changes the file's tokens means the earlier ones to end, and cannot see those in the
    database. So from then on these last no longer than the earlier ones that the file has kept.
    """
    own = [replaced_at(token, issued.ended.get(token.sha256)) for token in file.tokens]
    hashes = {token.sha256 for token in own}
    if issued.recipient_id != file.id:
        return tuple(own)
    others = [token for token in issued.tokens if token.sha256 not in hashes]
    if hashes == set(issued.file_tokens):
        return (*own, *others)
    ends = [token.expires for token in file.tokens if token.sha256 in issued.file_tokens]
    last = None if None in ends else max(filter(None, ends), default=_LONG_AGO)
    return (*(ending_by(token, last) for token in others), *own)
