"""Tells a recipient that was edited from another one that has taken its name."""

from sharing_server.admin.edits.change import AccessChange
from sharing_server.config.recipients import RecipientSettings


def is_same_recipient(
    change: AccessChange, last: RecipientSettings, new: RecipientSettings, *, was_gone: bool
) -> bool:
    """Whether two settings are of one recipient, going by a common secret or else by ids.

    In doubt it says no, which ends the old secrets.
    """
    if {token.sha256 for token in last.tokens} & {token.sha256 for token in new.tokens}:
        return True
    if last.stable_id and new.stable_id:
        return last.stable_id == new.stable_id
    if was_gone:
        return False
    if change.scope.way != "files":
        return True
    had, has = ({share.lower() for share in each.shares} for each in (last, new))
    if has <= had and new.properties == last.properties:
        return True
    # Only a server that was watching knows that the file was not deleted in between.
    keeps_a_share = not had or bool(had & has)
    keeps_properties = all(
        name not in new.properties or {*values} & {*new.properties[name]}
        for name, values in last.properties.items()
    )
    return change.is_watched and keeps_a_share and keeps_properties
