"""Lists of shares, schemas and tables, a page at a time."""

from collections.abc import Sequence
from typing import Any

from sharing_server.doors.sharing.directories import access_fields
from sharing_server.doors.sharing.query import Fields, integer, text
from sharing_server.errors import InvalidRequest
from sharing_server.paging import cut_page
from sharing_server.shares.share import Share, SharedSchema, SharedTable
from sharing_server.tokens.keyring import Keyring

ListedItem = dict[str, Any]

_PURPOSE = "listing page token"
_TOKEN_SECONDS = 24 * 3600


def share_item(share: Share) -> ListedItem:
    about = share.settings.model_dump(
        include={"display_name", "comment", "properties"}, by_alias=True, exclude_defaults=True
    )
    return {"name": share.name, "id": share.id, **about}


def schema_item(share: Share, schema: SharedSchema) -> ListedItem:
    return {"name": schema.name, "share": share.name}


def table_item(table: SharedTable) -> ListedItem:
    return {
        "name": table.name,
        "schema": table.schema,
        "share": table.share,
        "shareId": table.share_id,
        "id": table.id,
        **({"comment": table.comment} if table.comment else {}),
        **access_fields(table),
    }


def page_of(
    items: Sequence[ListedItem], parameters: Fields, keyring: Keyring, binding: str
) -> dict[str, Any]:
    """Gives one page of a list.

    `binding` names recipient and list, so a token is good for no other.
    """
    keys = [f"{item.get('schema', '')}.{item['name']}" for item in items]
    start = 0
    if token := text(parameters, "pageToken"):
        following = keyring.open(_PURPOSE, binding, token)["next"]
        if following not in keys:
            raise InvalidRequest("The list has changed since its last page. Start again.")
        start = keys.index(following)

    def next_token(following: int) -> str:
        return keyring.seal(_PURPOSE, binding, {"next": keys[start + following]}, _TOKEN_SECONDS)

    page = cut_page(items[start:], integer(parameters, "maxResults"), next_token)
    more = {"nextPageToken": page.next_page_token} if page.next_page_token else {}
    return {"items": page.items, **more}
