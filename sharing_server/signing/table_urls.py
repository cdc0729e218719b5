"""Signs the URLs of a scan's files."""

import math
import time
from collections.abc import Hashable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.keys import FOREIGN_MARK, foreign_prefix
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.results import Scan
from sharing_server.signing.served_urls import ServedUrlSigner
from sharing_server.storage.folder import Folder, UrlSigner, signing_time
from sharing_server.text_columns import Text, join
from sharing_server.tokens.keyring import Keyring


class TableUrls:
    """The URLs of one reply. Its signers are frozen, so a file has one URL throughout."""

    def __init__(self, own: UrlSigner, auxiliary: Mapping[str, UrlSigner]) -> None:
        """Takes the table's own signer, and one for each prefix that foreign keys may have."""
        self._own = own
        self._auxiliary = auxiliary
        self.expires_ms = min(signer.expires_ms for signer in (own, *auxiliary.values()))
        self.is_quick = all(signer.is_quick for signer in (own, *auxiliary.values()))

    def of_files(self, batch: FileBatch, start: int, count: int) -> list[Text]:
        """Gives the parts of the URLs for a run of a batch's rows."""
        keys, signer = batch["key"].slice(start, count), self._own
        if batch.foreign("key") is not None:
            return [self.of_keys(keys)]
        paths = _paths(keys)
        signatures = batch.memo("signatures", _Signatures).get(signer, batch, start, paths)
        return [signer.prefix, paths, signer.query, signatures]

    def of_keys(self, keys: pa.Array) -> pa.Array:
        """Gives each key's URL, or null if the key is null or outside every declared location."""
        keys = keys.dictionary_encode()
        distinct = keys.dictionary
        urls = pa.nulls(len(distinct), pa.string())
        for prefix, signer in (("", self._own), *self._auxiliary.items()):
            if prefix:
                inside = pc.starts_with(distinct, prefix)
            else:
                inside = pc.invert(pc.match_substring(distinct, FOREIGN_MARK))
            if inside.true_count:
                own = pc.binary_replace_slice(distinct.filter(inside), 0, len(prefix), "")
                paths = _paths(own)
                signed = join(signer.prefix, paths, signer.query, signer.signatures(paths))
                urls = pc.replace_with_mask(urls, inside, signed)
        return urls.take(keys.indices)


async def sign_urls(table: GrantedTable, scan: Scan, keyring: Keyring, endpoint: str) -> TableUrls:
    """Picks a signer for each folder of a scan: its store's, or this server's under `endpoint`.

    The URLs' life starts here, so call it last. Each is signed only as it is asked for. None
    outlives the recipient's contract, as nothing can end a presigned one.
    """
    recipient, usual = table.grant.recipient, table.settings.pre_signed_url_timeout_seconds
    end_ms = recipient.contract_ends.timestamp() * 1000 if recipient.contract_ends else math.inf

    async def signer(root: int, folder: Folder) -> UrlSigner:
        recipient.require_contract(least_seconds=1)
        lifetime = max(1, int(min(usual, recipient.seconds_of_contract)))
        expires = signing_time(time.time(), lifetime) + lifetime
        presigner = await folder.signer(lifetime)
        if presigner and presigner.expires_ms > end_ms:  # The store's keys were long in coming.
            return await signer(root, folder)
        recipe = scan.recipe if folder.location in table.rewriter.places else ""
        return presigner or ServedUrlSigner(keyring, table.grant, root, endpoint, expires, recipe)

    own, *others = [await signer(*each) for each in enumerate(scan.folders)]
    prefixes = (foreign_prefix(folder.location) for folder in scan.folders[1:])
    return TableUrls(own, dict(zip(prefixes, others, strict=True)))


def blank_urls(scan: Scan) -> TableUrls:
    """Gives URLs that name a scan's files, but lead nowhere."""
    prefixes = (foreign_prefix(folder.location) for folder in scan.folders[1:])
    return TableUrls(_NoSigner(), dict.fromkeys(prefixes, _NoSigner()))


class _NoSigner:
    prefix, query = "about:blank#", ""
    expires_ms, is_quick, reuse_key = 0, True, None

    def signatures(self, paths: pa.Array) -> pa.Array:
        return pa.repeat("", len(paths))


class _Signatures:
    """A batch's signatures under the most recent signer, by run of rows.

    Those of a segment leave the memory once they are complete.
    """

    def __init__(self) -> None:
        self._latest: tuple[Hashable, dict[tuple[int, int], pa.Array]] = (None, {})
        self.nbytes = 0

    def get(self, signer: UrlSigner, batch: FileBatch, start: int, paths: pa.Array) -> pa.Array:
        if signer.reuse_key is None:
            return signer.signatures(paths)
        reuse_key, runs = self._latest
        if reuse_key != signer.reuse_key:
            runs = {}
            self._latest, self.nbytes = (signer.reuse_key, runs), 0
        run = (start, len(paths))
        if run not in runs:
            runs[run] = signer.signatures(paths)
            self.nbytes += runs[run].nbytes
            if batch.is_on_disk and sum(count for _, count in list(runs)) == len(batch):
                whole = pa.concat_arrays([runs[each] for each in sorted(runs)])
                whole = batch.spilled("signatures", whole)
                runs.update({each: whole.slice(*each) for each in list(runs)})
        return runs[run]


def _paths(keys: pa.Array) -> pa.Array:
    """Turns keys into URL paths. Signatures need "=" escaped too, which keys leave as it is."""
    return pc.replace_substring(keys, "=", "%3D")
