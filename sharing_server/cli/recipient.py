"""The group of commands `sharing-server recipient`."""

import click

from sharing_server.cli.lazy_group import LazyGroup

_COMMANDS = {
    "add": ("recipient_edits:add", "Add a recipient, and write its profile."),
    "grant": ("recipient_edits:grant", "Give a recipient shares."),
    "invite": ("recipient_edits:invite", "Make a link from which it downloads a profile, once."),
    "list": ("recipient_views:list_", "List the recipients."),
    "remove": ("recipient_edits:remove", "End a recipient's access."),
    "rotate": ("recipient_edits:rotate", "Give a recipient a new secret, and end its old ones."),
    "set": ("recipient_contracts:set_", "Change its contract's end, its contact or its limits."),
    "show": ("recipient_views:show", "Show a recipient's grants, and when its secrets expire."),
    "ungrant": ("recipient_edits:ungrant", "Take shares from a recipient."),
}


@click.group(cls=LazyGroup, table=_COMMANDS)
def recipient() -> None:
    """Manage who may read which shares. A running server follows within two seconds."""
