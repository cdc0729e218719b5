"""Expiring URLs for the files that this server serves itself.

    {endpoint}/files/{share}/{schema}/{table}/{root}/{path}
        ?sp=r&recipient=&expires=&proof=&signature=

`root` is 0 for the table's location, and counts on through auxiliary ones to the copies and then
the slices of packs. Those of a replica's own copies also have a `recipe`.
`signature` covers the file and the grant. `proof` covers the recipient, the secret that it used and
the table's name, so it is checked before any table is looked for, and ends with that secret.
"""

import hmac
import time
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from urllib.parse import quote, urlencode

import pyarrow as pa

from sharing_server.access.authenticator import Authenticator
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.delta.actions.keys import require_outside_logs
from sharing_server.errors import BrokenTable, Forbidden, NotFound
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.storage.folder import StoredFile
from sharing_server.storage.location import Location
from sharing_server.text_columns import as_bytes
from sharing_server.tokens.keyring import Keyring


class ServedUrlSigner:
    """Signs URLs of this server for the files in one folder of one grant."""

    is_quick = True
    reuse_key = None  # Signatures belong to one recipient, so they stay out of the shared cache.

    def __init__(
        self,
        keyring: Keyring,
        grant: Grant,
        root: int,
        endpoint: str,
        expires: int,
        recipe: str = "",
    ):
        table = grant.table
        names = "/".join(quote(name, safe="") for name in (table.share, table.schema, table.name))
        # Delta's kernel fetches a URL only if its query has a key that some cloud's presigned
        # URLs have, such as Azure's "sp". Otherwise it looks for the path on its own disk.
        recipient = grant.recipient
        claims = {"claims": recipient.claims} if recipient.claims else {}
        until = str(expires)
        named = (table.share, table.schema, table.name)
        proof = _proofs(keyring, recipient, recipient.secret_hash, named, until)[0]
        fields = {
            "sp": "r",
            "recipient": recipient.name,
            **claims,
            "expires": until,
            "proof": proof,
            **({"recipe": recipe} if recipe else {}),
        }
        query = urlencode(fields, quote_via=quote, errors="replace")
        self.prefix = f"{endpoint}/files/{names}/{root}/"
        self.query = f"?{query}&signature="
        self.expires_ms = expires * 1000
        self._key = _keys(keyring, grant, str(root), until, recipe)[0]

    def signatures(self, paths: pa.Array) -> pa.Array:
        signed = [_signature(self._key, path) for path in as_bytes(paths)]
        return pa.array(signed, pa.string())


async def verify_served_url(
    keyring: Keyring,
    authenticator: Authenticator,
    copies: Sequence[Location],
    route: Mapping[str, str],
    name: str,
    query: Mapping[str, str],
) -> tuple[Grant, Location]:
    """Gives the grant behind a URL, and the folder that the file's name is relative to."""
    recipient = authenticator.named(query.get("recipient", ""), query.get("claims", ""))
    if recipient is None:
        raise _invalid()
    root, expires = route["root"], query.get("expires", "")
    share, schema, table = named = route["share"], route["schema"], route["table"]
    secrets = ("", *authenticator.live_secret_hashes(recipient.name))
    proofs = {p: s for s in secrets for p in _proofs(keyring, recipient, s, named, expires)}
    _require_among(proofs, query.get("proof", ""))
    recipient = authenticator.holding(recipient, proofs[query["proof"]])
    recipient.require_contract()
    try:
        grant = await recipient.grant(share, schema, table)
    except (NotFound, Forbidden, BrokenTable):
        raise _invalid() from None
    # Clients and proxies re-escape paths as they like, so the name is escaped afresh.
    path = quote(name, errors="surrogateescape").encode()
    keys = _keys(keyring, grant, root, expires, query.get("recipe", ""))
    signatures = (_signature(key, path) for key in keys)
    _require_among(signatures, query.get("signature", ""))
    if int(expires) <= time.time():
        raise Forbidden("This file URL has expired. Query the table again for a new one.")
    return grant, (grant.table.location, *grant.policy.auxiliary_locations, *copies)[int(root)]


async def served_file(table: GrantedTable, root: Location, name: str) -> StoredFile:
    """Finds the file behind a URL that has been verified."""
    slices = table.rewriter.slices
    folder = slices if root == slices.location else await table.tables.folder(root)
    require_outside_logs(folder.location, name)
    if (file := await folder.stat(name)) is None:
        raise NotFound("This file is gone, as after a vacuum or a purge. Query the table again.")
    return StoredFile(folder, file)


def _proofs(
    keyring: Keyring, recipient: Recipient, secret_hash: str, names: Sequence[str], expires: str
) -> list[str]:
    binding = ascii([recipient.identity, secret_hash, *map(str.lower, names), expires])
    return [key[:12].hex() for key in keyring.derive("file URL proof", binding)]


def _require_among(expected: Iterable[str], given: str) -> None:
    text = given.encode(errors="replace")
    if not any(hmac.compare_digest(text, each.encode()) for each in expected):
        raise _invalid()


def _keys(keyring: Keyring, grant: Grant, root: str, expires: str, recipe: str) -> list[bytes]:
    return keyring.derive(
        "file URL", grant.binding, f"{[root, expires, *filter(None, [recipe])]!a}"
    )


def _signature(key: bytes, path: bytes) -> str:
    return blake2b(path, key=key, digest_size=20).hexdigest()


def _invalid() -> Forbidden:
    return Forbidden(
        "This file URL is not valid, or access has changed since it was issued. "
        "Query the table again for a new one."
    )
