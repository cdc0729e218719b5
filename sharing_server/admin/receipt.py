"""Purges a table, searches for the rows that meet a condition, and gives a receipt."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sharing_server.admin.purge import Purge, purge, table_to_purge
from sharing_server.config.recipients import utc_text
from sharing_server.erasure.aliases import aliases_of, targets_near, without_policy
from sharing_server.erasure.criterion import Criterion
from sharing_server.erasure.destinations import DestinationSearch
from sharing_server.erasure.findings import PLACES, FileFinding, without_values
from sharing_server.erasure.places import TablePlaces
from sharing_server.erasure.proof import Proof
from sharing_server.errors import SharingError
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.targets import all_tables
from sharing_server.shares.view_locations import definition_at

RECEIPT_VERSION = 1
_UNPLACED = "cannot be looked up, and may have this table under another name"


@dataclass(frozen=True)
class Receipt:
    """The record of one search. It holds no value of the condition or of any row."""

    version: int
    time: str
    is_clean: bool
    columns: list[str]
    """The columns that the condition tests."""
    condition_digest: str
    """An HMAC of the condition's text. Without the signing key, no guess can be checked."""
    other_digests: list[str]
    """The same under each further signing key, by which earlier receipts are recognised."""
    searched_files: dict[str, int]
    searched_bytes: int
    findings: list[FileFinding]
    redelivering: list[str]
    """The folders at destinations that are now being written afresh."""


@dataclass(frozen=True)
class ProvedPurge(Purge):
    """The outcome of a purge, with the receipt of the search around it."""

    receipt: Receipt | None = None


async def purge_and_prove(
    context: JobContext, name: str, condition: str, *, redelivers: bool = False
) -> ProvedPurge:
    """Purges and searches. Neither the outcome nor an error has a value of the condition."""
    criterion = Criterion(condition)
    try:
        return await _proved(context, name, criterion, redelivers)
    except SharingError as error:  # It may name a file, and so a partition.
        error.args = (criterion.without_texts(without_values(str(error))),)
        raise


async def _proved(
    context: JobContext, name: str, criterion: Criterion, redelivers: bool
) -> ProvedPurge:
    state = context.state
    places = TablePlaces(state)
    shared = await table_to_purge(state, name)
    aliases, proof = await aliases_of(places, shared), Proof(criterion)
    tables = [*{each.location: without_policy(state, each) for each in aliases}.values()]
    table = without_policy(state, shared, aliases)

    # 1. Search the table's own files. A view's are the server's, and are purged first.
    is_view = definition_at(shared.location) is not None
    if not is_view:
        await proof.search_originals(table)

    # 2. Purge, so that whatever the server keeps was made from the files that were searched.
    done = await purge(context, name, places)

    # 3. Search all that the server has written.
    if is_view:
        await proof.search_originals(table)
    else:
        await proof.search_derived_files(table)
    await proof.search_copies(tables, await targets_near(state, aliases))
    delivered = [await proof.as_delivered(without_policy(state, each)) for each in aliases]
    for view in await all_tables(state):
        if str(view) in done.views and view not in aliases:
            delivered.append(await proof.search_view(without_policy(state, view), table))
    findings = proof.findings
    afresh = await DestinationSearch(context, criterion, findings, redelivers).run(delivered)
    findings.found += [FileFinding("table", str(each), _UNPLACED) for each in places.unknown]

    # 4. Keep the values out of the record, as a file may be named after the person.
    hide = criterion.without_texts
    found = [replace(f, file=hide(f.file), reason=hide(f.reason)) for f in {*findings.found}]
    done = replace(done, warnings=[*map(hide, done.warnings)])
    digests = [each.hex() for each in state.keyring.derive("erasure receipt", criterion.sql)]
    receipt = Receipt(
        version=RECEIPT_VERSION,
        time=utc_text(datetime.now(UTC)),
        is_clean=not findings.found,
        columns=[".".join(path) for path in criterion.paths],
        condition_digest=digests[0],
        other_digests=digests[1:],
        searched_files={place: findings.files[place] for place in PLACES},
        searched_bytes=findings.bytes,
        findings=sorted(found, key=lambda f: (PLACES.index(f.place), f.file)),
        redelivering=afresh,
    )
    return ProvedPurge(**vars(done), receipt=receipt)
