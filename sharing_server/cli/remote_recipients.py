"""What the `recipient` commands do with `--server`, where it takes more than one call."""

from collections.abc import Callable

from sharing_server.cli.credentials import Delivery
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.summaries import print_summary, summary_of_reply
from sharing_server.config.document import Document


def rotate_on(
    server: AdminClient, name: str, rotation: Document, delivery: Delivery, as_json: bool
) -> None:
    reply = server.call("POST", "recipients", name, "rotate", body=rotation)
    delivery(reply["profile"])
    delivery.handout.announce(summary_of_reply(reply["recipient"]), "SHARE.SCHEMA.TABLE", as_json)


def regrant_on(
    server: AdminClient, name: str, changed: Callable[[list[str]], list[str]], as_json: bool
) -> None:
    """In one change, which is refused if somebody else's has come between."""
    found = server.call("GET", "recipients", name)
    body, only = found | {"shares": changed(found["shares"])}, {"If-Match": found["etag"]}
    reply = server.call("PUT", "recipients", name, body=body, headers=only)
    print_summary(summary_of_reply(reply), as_json)
