"""Answers ListObjects, in both versions, from a recipient's shares, schemas and tables."""

import re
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
from sharing_server.doors.s3.faults import InvalidArgument, UnsupportedCall, document, element
from sharing_server.errors import NotFound
from sharing_server.paging import Page, cut_page
from sharing_server.scan.engines.history import REFUSALS

ListTable = Callable[[tuple[str, str, str], str, str, int], Awaitable[list[Listed]]]
"""A function that lists so many of a table's objects that have a prefix and come after a key."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_KEYS = 1000
_LONGEST_KEY = 2048
_LAST_CHARACTER = "\U0010ffff"
_PARAMETER = re.compile(
    "list-type|prefix|delimiter|max-keys|encoding-type|marker|start-after|continuation-token"
    "|fetch-owner|x-id|X-Amz-.*"
)
_NAMESPACE = ' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'


@dataclass(frozen=True)
class ListQuery:
    """A ListObjects or ListObjectsV2 request."""

    prefix: str
    after: str
    delimiter: str
    most: int
    fields: Mapping[str, str]

    @classmethod
    def parse(cls, fields: Mapping[str, str]) -> Self:
        if others := [name for name in fields if not _PARAMETER.fullmatch(name)]:
            raise UnsupportedCall(min(others))
        most = fields.get("max-keys", str(_MOST_KEYS))
        if not (most.isascii() and most.isdecimal() and len(most) < 11):
            raise InvalidArgument("max-keys must be a whole number, 0 or more.")
        if fields.get("encoding-type", "url") not in ("url", ""):
            raise InvalidArgument("The only encoding-type is url.")
        prefix, delimiter = fields.get("prefix", ""), fields.get("delimiter", "")
        after = fields.get("start-after" if fields.get("list-type") == "2" else "marker", "")
        if token := fields.get("continuation-token"):
            try:
                after = b64decode(token, b"-_", validate=True).decode()
            except ValueError:
                raise InvalidArgument("The continuation token is not valid.") from None
        if max(map(len, (prefix, after, delimiter))) > _LONGEST_KEY:
            raise InvalidArgument(f"A key has {_LONGEST_KEY:,} characters at most.")
        return cls(prefix, after, delimiter, min(int(most), _MOST_KEYS), fields)

    def common_prefix(self, key: str) -> str | None:
        """Gives a key up to the first delimiter after the prefix, if it has one."""
        before, delimiter, _ = key.removeprefix(self.prefix).partition(self.delimiter)
        return self.prefix + before + delimiter if delimiter else None


@dataclass(frozen=True)
class Tree:
    """The tree of one recipient's keys: ROOT/share/schema/table/..."""

    root: str
    """The prefix of all keys. It ends in a slash."""
    recipient: Recipient
    list_table: ListTable

    async def listing(self, bucket: str, query: ListQuery) -> bytes:
        """Gives one page of a listing, as XML."""
        follows_folders = query.delimiter in ("", "/")
        items = await (self._first(query) if follows_folders else self._rolled_up(query))
        page = cut_page(items if query.most else [], query.most, lambda n: _key_of(items[n - 1]))
        return _listing_xml(bucket, query, page)

    async def _first(self, query: ListQuery) -> list[Listed | str]:
        """Gives the items of one page, and one more if there is another."""
        items: list[Listed | str] = []
        async with aclosing(self._walk(query, "")) as found:
            async for item in found:
                items.append(item)
                if len(items) > query.most:
                    break
        return items

    async def _rolled_up(self, query: ListQuery) -> list[Listed | str]:
        """Gives the same for any delimiter, by listing keys and skipping each common prefix."""
        items: dict[str, Listed | str] = {}
        flat = replace(query, delimiter="", most=_MOST_KEYS)
        while len(items) <= query.most:
            objects = await self._first(flat)
            for each in objects:
                item = query.common_prefix(_key_of(each)) or each
                if _key_of(item) > query.after:
                    items[_key_of(item)] = item
            if len(objects) <= flat.most:
                break
            last = query.common_prefix(_key_of(objects[-1]))
            flat = replace(flat, after=last + _LAST_CHARACTER if last else _key_of(objects[-1]))
        return [*items.values()]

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
            if query.delimiter and not query.prefix.startswith(path):
                if path > query.after:
                    yield path
            elif names is not None and len(names) == 3:
                prefix = max(query.prefix, path, key=len).removeprefix(folder)
                after = query.after.removeprefix(folder) if query.after.startswith(folder) else ""
                table = (names[0], names[1], names[2])
                try:
                    objects = await self.list_table(table, prefix, after, query.most + 1)
                except REFUSALS:
                    if query.prefix.startswith(folder):
                        raise
                    return  # It says why when it is asked for, and the others are listed.
                for each in objects:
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


def buckets_xml(bucket: str) -> bytes:
    """Gives the reply to ListBuckets. There is one bucket, and it has no age."""
    fields = element("Name", bucket) + element("CreationDate", _time(0))
    return document(
        "ListAllMyBucketsResult", f"<Buckets><Bucket>{fields}</Bucket></Buckets>", _NAMESPACE
    )


def _listing_xml(bucket: str, query: ListQuery, page: Page[Listed | str]) -> bytes:
    items, last, fields = page.items, page.next_page_token, query.fields

    def key(name: str, text: str) -> str:
        is_encoded = fields.get("encoding-type") == "url"
        return element(name, quote(text, errors="replace") if is_encoded else text)

    parts = [element("Name", bucket), key("Prefix", query.prefix), element("MaxKeys", query.most)]
    parts.append(element("IsTruncated", str(last is not None).lower()))
    if query.delimiter:
        parts.append(key("Delimiter", query.delimiter))
    if fields.get("encoding-type"):
        parts.append(element("EncodingType", fields["encoding-type"]))
    if fields.get("list-type") == "2":
        parts.append(element("KeyCount", len(items)))
        if fields.get("start-after"):
            parts.append(key("StartAfter", fields["start-after"]))
        if fields.get("continuation-token"):
            parts.append(element("ContinuationToken", fields["continuation-token"]))
        if last:
            token = urlsafe_b64encode(last.encode()).decode()
            parts.append(element("NextContinuationToken", token))
    else:
        parts += [key("Marker", query.after), key("NextMarker", last) if last else ""]
    for item in (item for item in items if isinstance(item, Listed)):
        about = key("Key", item.key) + element("LastModified", _time(item.modified_ms))
        about += element("ETag", item.etag) + element("Size", item.size)
        parts.append(f"<Contents>{about}<StorageClass>STANDARD</StorageClass></Contents>")
    parts += [
        f"<CommonPrefixes>{key('Prefix', i)}</CommonPrefixes>" for i in items if isinstance(i, str)
    ]
    return document("ListBucketResult", "".join(parts), _NAMESPACE)


def _key_of(item: Listed | str) -> str:
    return item if isinstance(item, str) else item.key


def _time(milliseconds: int) -> str:
    return moment_in_range(milliseconds).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def moment_in_range(milliseconds: int) -> datetime:
    """Gives the time of an object. A log may hold any number there."""
    return _EPOCH + timedelta(milliseconds=min(max(0, milliseconds), 2**47))
