"""Reads each table as a recipient would, and says what was found."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Self

import aiohttp
from yarl import URL

from sharing_server import threads
from sharing_server.access.recipient import Recipient
from sharing_server.admin.readers import SPARK, THOROUGH, in_words, readability
from sharing_server.admin.warnings import misfits_of_holders
from sharing_server.config.settings import Settings
from sharing_server.errors import BrokenTable, SharingError
from sharing_server.policy.policy import for_nobody, require_fitting, unrestricted
from sharing_server.policy.refusal import inapplicable
from sharing_server.scan.planner import plan_snapshot, shown_configuration
from sharing_server.scan.spec import ScanSpec
from sharing_server.shares.share import SharedTable
from sharing_server.signing.table_urls import sign_urls
from sharing_server.state import ServerState

_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
_FETCH_SECONDS = 15


@dataclass(frozen=True)
class Finding:
    """The result for one table, or for a schema whose tables could not be listed."""

    subject: str
    lines: Sequence[str]
    failed: bool = False
    warning: str | None = None

    def with_warnings(self, more: Iterable[str]) -> Self:
        """Gives the finding with more lines in its warning."""
        return replace(self, warning="\n".join(filter(None, [self.warning, *more])) or None)


async def check_tables(
    state: ServerState,
    recipient: Recipient | None,
    endpoint: str,
    only: Sequence[SharedTable] | None = None,
) -> AsyncIterator[Finding]:
    """Checks a recipient's tables, or without one every table, whole. Or `only` some of them.

    A server with this state must be running at `endpoint`, for the files that it serves itself.
    The state must be the check's own, as it gains a recipient who may connect from anywhere.
    """
    is_operator = recipient is None
    recipient = replace(recipient or Recipient("(check)", state.shares), allowed_ips=None)
    state.authenticator.add(recipient)
    async for each in _subjects(recipient, only):
        if isinstance(each, Finding):
            yield each
            continue
        try:
            if each.config_error:
                raise inapplicable(each.config_error)
            if is_operator:
                recipient.assume(each, unrestricted(each.options))
            finding = await _check_table(state, recipient, each, endpoint)
            yield finding.with_warnings(
                await misfits_of_holders(state, each) if is_operator else ()
            )
        except SharingError as error:
            yield Finding(str(each), [str(error)], failed=True)


async def _subjects(
    recipient: Recipient, only: Sequence[SharedTable] | None
) -> AsyncIterator[SharedTable | Finding]:
    """Yields the tables to check, and what there is to say of their schemas."""
    if only is not None:
        for table in only:
            yield table
        return
    for share in recipient.shares.values():
        for schema in share.schemas.values():
            tables = await schema.tables()
            for fault in schema.faults:
                yield Finding(f"{share.name}.{schema.name}", [str(fault)], failed=True)
            if not tables and not schema.faults:
                yield Finding(f"{share.name}.{schema.name}", ["no tables"])
            for table in tables:
                yield table


async def _check_table(
    state: ServerState, recipient: Recipient, shared: SharedTable, endpoint: str
) -> Finding:
    grant = await recipient.grant(shared.share, shared.schema, shared.name)
    table = state.granted_table(grant).without_deadline()
    scan = await plan_snapshot(table, ScanSpec(), SPARK)
    totals = scan.totals()
    assert totals
    history = "history shared" if grant.policy.history_shared else "latest version only"
    summary = f"version {scan.version}, {totals.files:,} files, {totals.size:,} bytes, {history}"

    restricted = table
    is_for_nobody = grant.policy == unrestricted(shared.options)
    if is_for_nobody:  # Then planning has not tried the policy.
        require_fitting(shared.options, scan.configuration)
        restricted = replace(table, grant=replace(grant, policy=for_nobody(shared.options)))
        await shown_configuration(restricted, SPARK)

    warning = None
    if (first := next(scan.files(), None)) is not None:
        urls = await sign_urls(table, scan, state.keyring, endpoint)
        (url,) = (await threads.blocking(urls.of_keys, first.pick(first.batch["key"])[:1])).tolist()
        await _fetch(url)
        warning = _unreachable_from_outside(url, state.settings, endpoint)
    found = await readability(restricted, THOROUGH, is_for_nobody=is_for_nobody)
    if found.fault:
        raise found.fault
    lines = [summary, in_words(found.obstacles)]
    if is_for_nobody and (restricted.policy.redaction or restricted.policy.window):
        tried = f"{found.files_copied:,} of {totals.files:,}"
        lines.append(f"Its policy needs copies; {tried} files were tried.")
    return Finding(str(shared), lines, warning=warning)


async def _fetch(url: str) -> None:
    timeout = aiohttp.ClientTimeout(total=_FETCH_SECONDS)
    place = url.partition("?")[0]
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=False) as session,
            session.get(URL(url, encoded=True), headers={"Range": "bytes=0-3"}) as reply,
        ):
            if reply.status != 206:
                raise BrokenTable(f"The signed URL of {place} gave {reply.status} {reply.reason}.")
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        raise BrokenTable(
            f"Cannot fetch the signed URL of {place}: {cause or 'timeout'}."
        ) from None


def _unreachable_from_outside(url: str, settings: Settings, endpoint: str) -> str | None:
    """Gives a warning if only this network could fetch the URL."""
    remedy = "Set publicEndpoint or proxy under `storage`."
    if url.startswith(f"{endpoint}/files/"):
        if not settings.public_url:
            return None  # The URL will name whichever host the recipient used.
        url, remedy = settings.public_url, "Change publicUrl."
    host = URL(url).host or ""
    try:
        private = not ip_address(host).is_global
    except ValueError:
        private = "." not in host or host.endswith(_PRIVATE_SUFFIXES)
    if not private:
        return None
    return f"File URLs name the private address {host}, which outsiders cannot reach. {remedy}"
