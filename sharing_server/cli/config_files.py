"""Opens the config for the commands that work on recipients' files."""

from pathlib import Path

from sharing_server.access.recipient_store import RecipientStore
from sharing_server.config.document import read_document
from sharing_server.config.files import ConfigFiles
from sharing_server.config.recipients import RecipientsFolder
from sharing_server.errors import ConfigError


def open_files(config: Path) -> ConfigFiles:
    """Opens the config and the recipients' files, without reading the server's secrets."""
    return ConfigFiles.open(config, with_secrets=False)


def store_of(config: Path) -> RecipientStore:
    """Opens the folder of recipients' files.

    It reads no more of the config than it must, so that a mistake there delays no removal.
    """
    try:
        return RecipientStore(read_document(config, RecipientsFolder).recipients_dir)
    except ConfigError as error:
        raise ConfigError(f"{error}\nTo remove a recipient meanwhile, delete its file.") from None
