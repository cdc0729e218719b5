"""The demo's share in the database, its recipients, and one of them following a table."""

import asyncio
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import aiohttp
import orjson
from yarl import URL

from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.recipients import put_recipient
from sharing_server.admin.edits.secrets import Rotation, rotate
from sharing_server.admin.edits.shares import put_share
from sharing_server.config.document import Document

_ORDERS = "/shares/partners/schemas/shop/tables/orders"
_VERSION = "Delta-Table-Version"
_POLL_SECONDS = 3


def add_partners(change: AccessChange, tables: Path, token: str) -> None:
    """Adds the share `partners` and its recipients.

    It adds them only to a new database, so that what is changed in the console stays. acme gets
    `token`.
    """
    if change.revision.number:
        return
    listed: dict[str, Document] = {
        "sales": {
            "comment": "Daily sales in your country",
            "partitionFilter": {"country": "${recipient.country}"},
        },
        "customers": {
            "comment": "Customers, with their names hashed",
            "maskColumns": {"name": "hash"},
        },
        "orders": {"comment": "Orders as they come in", "historyShared": True},
    }
    schema: Document = {
        "name": "shop",
        "tables": [
            {"name": name, "location": str(tables / name), **keys} for name, keys in listed.items()
        ],
    }
    exempt = ["shop.customers", "shop.orders"]
    if find_spec("duckdb"):  # It comes with the extra `views`.
        schema["tables"].append(_bestsellers(tables))
        exempt.append("shop.bestsellers")
    about = {"displayName": "Partner data", "comment": "What the shop shares with its resellers"}
    put_share(
        change,
        "partners",
        about | {"exempt": exempt, "schemas": [schema]},
    )
    for name, country, comment in (
        ("acme", "DE", "Follows the orders as they come in"),
        ("globex", "JP", "Its secret is about to expire"),
        ("initech", "BR", "Has yet to be invited"),
    ):
        keys = {"shares": ["partners"], "properties": {"country": country}, "comment": comment}
        put_recipient(change, name, keys | {"selfRotation": True})
    rotate(change, "acme", Rotation.from_values({"secret": token, "expires": "never"}, None))
    rotate(change, "globex", Rotation.from_values({"expires": "5d"}, None))


def _bestsellers(tables: Path) -> Document:
    sql = "SELECT product, count(*) AS orders, sum(quantity) AS sold\nFROM orders\nGROUP BY product"
    view = {"sql": sql, "tables": {"orders": str(tables / "orders")}, "key": ["product"]}
    return {
        "name": "bestsellers",
        "comment": "A view that adds up the orders as they come in",
        "view": view | {"refresh": "10s"},
        "historyShared": True,
    }


async def follow_orders(endpoint: str, token: str) -> None:
    """Asks for each new version as a stream does, and fetches its files."""
    headers, version = {"Authorization": f"Bearer {token}"}, None
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):  # An admin may have ended its access.
                async with session.get(f"{endpoint}{_ORDERS}/version") as reply:
                    latest = int(reply.headers[_VERSION])
                if latest != version:
                    await _read_versions(
                        session, endpoint, latest if version is None else version + 1, latest
                    )
                    version = latest
            await asyncio.sleep(_POLL_SECONDS)


async def _read_versions(
    session: aiohttp.ClientSession, endpoint: str, first: int, last: int
) -> None:
    body = {"startingVersion": first, "endingVersion": last}
    headers = {"delta-sharing-capabilities": "responseformat=delta;readerfeatures=deletionvectors"}
    async with session.post(f"{endpoint}{_ORDERS}/query", json=body, headers=headers) as reply:
        lines = [orjson.loads(line) for line in (await reply.read()).splitlines()]
    for line in lines:
        if add := line.get("file", {}).get("deltaSingleAction", {}).get("add"):
            async with session.get(URL(add["path"], encoded=True)) as reply:
                await reply.read()
