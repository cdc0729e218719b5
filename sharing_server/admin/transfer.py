"""Moves shares and recipients between the database and YAML files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sharing_server.access.known_recipients import KnownRecipients
from sharing_server.admin.edits.change import Change
from sharing_server.admin.edits.recipients import store_recipient
from sharing_server.admin.edits.shares import store_share
from sharing_server.admin.recipient_documents import existing_shares
from sharing_server.admin.sources import Sources
from sharing_server.admin.views.shares import ShareViews
from sharing_server.atomic_files import write_atomically
from sharing_server.config.document import Section, read_document
from sharing_server.config.recipients import RecipientSettings, recipient_files, recipient_name
from sharing_server.config.settings import CONFIG_VERSION, Settings
from sharing_server.config.shares import ShareSettings
from sharing_server.config.values import LocalPath, format_version, require_distinct
from sharing_server.config.yaml_text import yaml_text
from sharing_server.errors import ConfigError, Conflict
from sharing_server.state import ServerState
from sharing_server.storage.location import Location

_CONFIG = "config.yaml"
_RECIPIENTS = "recipients"


class _Importable(Section):
    """The keys of a config that the database can take over."""

    version: Annotated[int, format_version(CONFIG_VERSION)]
    shares: tuple[ShareSettings, ...] = ()
    recipients_dir: LocalPath = Field(Path(_RECIPIENTS), validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _ignore_the_servers_keys(cls, data: Any) -> Any:
        others = {
            f.alias for name, f in Settings.model_fields.items() if name not in cls.model_fields
        }
        return (
            {k: v for k, v in data.items() if k not in others} if isinstance(data, dict) else data
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct((share.name for share in self.shares), "shares")
        return self


@dataclass(frozen=True)
class Transfer:
    """The names of what was moved."""

    shares: list[str]
    recipients: list[str]


def export_to(state: ServerState, sources: Sources, target: Path) -> Transfer:
    """Writes a config and recipients' files, with the hashes of their secrets.

    A file's recipient is among them if the database has issued it a secret.
    """
    if target.exists() and any(target.iterdir()):
        raise ConfigError(f"{target} is not empty; export to a new folder")
    views, revision = ShareViews(state, sources), state.revision
    shares = [views.share(name).settings for name in sorted(revision.shares)]
    names = sorted({*revision.recipients, *(n for n in revision.secrets if n in state.recipients)})
    for name in names:
        text = yaml_text(state.recipients[name].as_values())
        write_atomically(target / _RECIPIENTS / f"{name}.yaml", text)
    write_atomically(target / _CONFIG, yaml_text({"version": CONFIG_VERSION, "shares": shares}))
    return Transfer([share["name"] for share in shares], names)


class Import:
    """The shares of a config, and the recipients in its recipientsDir."""

    def __init__(self, source: Path) -> None:
        """`source` is a config, or a folder that was exported."""
        self._path = source / _CONFIG if source.is_dir() else source
        config = read_document(self._path, _Importable)
        self._shares = config.shares
        self._recipients: dict[str, RecipientSettings] = {}
        for path in recipient_files(config.recipients_dir):
            if (name := recipient_name(path.stem)) in self._recipients:
                raise ConfigError(f"{path}: another file names the same recipient; remove one")
            self._recipients[name] = read_document(path, RecipientSettings)

    def store(self, change: Change, *, replace: bool) -> Transfer:
        """Whoever runs this can read the config, so `allowedLocations` does not apply."""
        before = change.revision
        for share in self._shares:
            whole = share.model_copy(update={"schemas": share.schemas})
            store_share(change, whole, lambda text, _: Location.parse(text).resolved())
        # With the secrets that the database has issued to them as files.
        known = KnownRecipients(self._recipients, before)
        for name, file in self._recipients.items():
            try:
                existing_shares(change.files.settings, change.revision, file.shares)
            except ConfigError as error:
                raise ConfigError(f"{name}: {error}") from None
            store_recipient(
                change, name, (file if name in before.recipients else known[name]).as_values()
            )
        for kind, key in change.rows:
            name = key.partition("/")[0]
            owner, names = (
                ("recipient", before.recipients)
                if kind in ("recipient", "secrets")
                else ("share", before.shares)
            )
            if name in names and not replace:
                raise Conflict(
                    f'the {owner} "{name}" from {self._path} differs from the one in the database. '
                    "Nothing was imported; --replace overwrites it"
                )
        return Transfer([share.name for share in self._shares], [*self._recipients])
