"""What the `recipient` commands do with `--server`, where it takes more than one call."""

from collections.abc import Callable

from sharing_server.cli.credentials import Delivery
from sharing_server.cli.remote import AdminClient
from sharing_server.cli.summaries import print_summary, print_warnings, summary_of_reply
from sharing_server.config.document import Document
from sharing_server.errors import ConfigError


def add_on(
    server: AdminClient,
    name: str,
    keys: Document,
    first: Document,
    delivery: Delivery,
    as_json: bool,
) -> None:
    """Makes a recipient with its first secret, or leaves none if that secret is refused."""
    made = server.call("PUT", "recipients", name, body=keys, headers={"If-None-Match": "*"})
    try:
        server.call("POST", "recipients", name, "rotate", body=first, query={"dryRun": "true"})
    except ConfigError:
        server.call("DELETE", "recipients", name, headers={"If-Match": made["etag"]})
        raise
    rotate_on(server, name, first, delivery, as_json)
    print_warnings(made["warnings"])


def rotate_on(
    server: AdminClient, name: str, rotation: Document, delivery: Delivery, as_json: bool
) -> None:
    """Rotates a recipient's secret on a server, and delivers the new profile."""
    reply = server.call("POST", "recipients", name, "rotate", body=rotation)
    delivery(reply["profile"])
    delivery.handout.announce(summary_of_reply(reply["recipient"]), "SHARE.SCHEMA.TABLE", as_json)


def regrant_on(
    server: AdminClient, name: str, changed: Callable[[list[str]], list[str]], as_json: bool
) -> None:
    """Changes a recipient's shares in one step, unless somebody else's change has come between."""
    found = server.call("GET", "recipients", name)
    body, only = found | {"shares": changed(found["shares"])}, {"If-Match": found["etag"]}
    reply = server.call("PUT", "recipients", name, body=body, headers=only)
    print_summary(summary_of_reply(reply), as_json)
    print_warnings(reply["warnings"])
