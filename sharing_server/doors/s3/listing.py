"""ListObjectsV2, over a tree of the recipient's shares, schemas and tables."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self
from urllib.parse import quote

from sharing_server.access.recipient import Recipient
from sharing_server.doors.s3.actions import DATA_FOLDER
from sharing_server.doors.s3.delta_table import LOG_FOLDER, Listed
from sharing_server.doors.s3.faults import document, element
from sharing_server.errors import InvalidRequest, NotFound
from sharing_server.paging import Page, cut_page

ListTable = Callable[[tuple[str, str, str], str, str, int], Awaitable[list[Listed]]]
"""A function that lists so many of a table's objects that have a prefix and come after a key."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_KEYS = 1000
_LONGEST_KEY = 2048
_NAMESPACE = ' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'


@dataclass(frozen=True)
class ListQuery:
    """A ListObjectsV2 request."""

    prefix: str
    after: str
    is_delimited: bool
    most: int
    fields: Mapping[str, str]

    @classmethod
    def parse(cls, fields: Mapping[str, str]) -> Self:
        if fields.get("list-type") != "2":
            raise InvalidRequest("Of the calls on a bucket, only ListObjectsV2 is supported.")
        if fields.get("delimiter", "") not in ("", "/"):
            raise InvalidRequest("The only delimiter is /.")
        most = fields.get("max-keys", str(_MOST_KEYS))
        if not (most.isascii() and most.isdecimal() and len(most) < 11):
            raise InvalidRequest("max-keys must be a whole number, 0 or more.")
        prefix, after = fields.get("prefix", ""), fields.get("start-after", "")
        if token := fields.get("continuation-token"):
            try:
                after = b64decode(token, b"-_", validate=True).decode()
            except ValueError:
                raise InvalidRequest("The continuation token is not valid.") from None
        if max(len(prefix), len(after)) > _LONGEST_KEY:
            raise InvalidRequest(f"A key has {_LONGEST_KEY:,} characters at most.")
        return cls(prefix, after, bool(fields.get("delimiter")), min(int(most), _MOST_KEYS), fields)


@dataclass(frozen=True)
class Tree:
    """The tree of one recipient's keys: ROOT/share/schema/table/..."""

    root: str
    """The prefix of all keys. It ends in a slash."""
    recipient: Recipient
    list_table: ListTable

    async def listing(self, bucket: str, query: ListQuery) -> bytes:
        """Gives one page of ListObjectsV2's reply, as XML."""
        items: list[Listed | str] = []
        async with aclosing(self._walk(query, "")) as found:
            async for item in found:
                items.append(item)
                if len(items) > query.most:
                    break

        def token(following: int) -> str:
            last = items[following - 1]
            return urlsafe_b64encode(
                (last if isinstance(last, str) else last.key).encode()
            ).decode()

        page = cut_page(items if query.most else [], query.most, token)
        return _listing_xml(bucket, query, page)

    async def _walk(self, query: ListQuery, folder: str) -> AsyncGenerator[Listed | str, None]:
        """Yields the objects and common prefixes under a folder, in order."""
        names = (
            folder.removeprefix(self.root).split("/")[:-1] if folder.startswith(self.root) else None
        )
        for child in await self._children(query, folder, names):
            path = f"{folder}{child}/"
            if not (path.startswith(query.prefix) or query.prefix.startswith(path)):
                continue
            if path < query.after and not query.after.startswith(path):
                continue
            if query.is_delimited and not query.prefix.startswith(path):
                if path > query.after:
                    yield path
            elif names is not None and len(names) == 3:
                prefix = max(query.prefix, path, key=len).removeprefix(folder)
                after = query.after.removeprefix(folder) if query.after.startswith(folder) else ""
                table = (names[0], names[1], names[2])
                for each in await self.list_table(table, prefix, after, query.most + 1):
                    yield replace(each, key=folder + each.key)
            else:
                async with aclosing(self._walk(query, path)) as found:
                    async for item in found:
                        yield item

    async def _children(self, query: ListQuery, folder: str, names: list[str] | None) -> list[str]:
        if names is None:
            return [self.root.removeprefix(folder).partition("/")[0]]
        if len(names) == 3:
            return [LOG_FOLDER[:-1], DATA_FOLDER[:-1]]
        # A name that the prefix spells out is looked up, so that it may be in any case.
        spelt, slash, _ = query.prefix.removeprefix(folder).partition("/")
        if slash and query.prefix.startswith(folder):
            with suppress(NotFound):
                match names:
                    case []:
                        self.recipient.share(spelt)
                    case [share]:
                        self.recipient.schema(share, spelt)
                    case [share, schema]:
                        await self.recipient.grant(share, schema, spelt)
                return [spelt]
            return []
        match names:
            case []:
                found = [share.name for share in self.recipient.shares.values()]
            case [share]:
                found = [schema.name for schema in self.recipient.share(share).schemas.values()]
            case _:
                tables = await self.recipient.schema(*names).tables()
                found = [table.name for table in tables if "url" in table.options.access_modes]
        return sorted(found, key=lambda name: f"{name}/")


def _listing_xml(bucket: str, query: ListQuery, page: Page[Listed | str]) -> bytes:
    items, token = page.items, page.next_page_token

    def key(name: str, text: str) -> str:
        is_encoded = query.fields.get("encoding-type") == "url"
        return element(name, quote(text, errors="replace") if is_encoded else text)

    parts = [element("Name", bucket), key("Prefix", query.prefix)]
    parts += [element("KeyCount", len(items)), element("MaxKeys", query.most)]
    parts += [element("IsTruncated", str(token is not None).lower())]
    echoed = {
        "delimiter": "Delimiter",
        "encoding-type": "EncodingType",
        "continuation-token": "ContinuationToken",
    }
    parts += [element(name, query.fields[f]) for f, name in echoed.items() if query.fields.get(f)]
    if token:
        parts.append(element("NextContinuationToken", token))
    for item in (item for item in items if isinstance(item, Listed)):
        moment = _EPOCH + timedelta(milliseconds=min(max(0, item.modified_ms), 2**47))
        time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = key("Key", item.key) + element("LastModified", time) + element("Size", item.size)
        parts.append(f"<Contents>{fields}<StorageClass>STANDARD</StorageClass></Contents>")
    parts += [
        f"<CommonPrefixes>{key('Prefix', i)}</CommonPrefixes>" for i in items if isinstance(i, str)
    ]
    return document("ListBucketResult", "".join(parts), _NAMESPACE)
