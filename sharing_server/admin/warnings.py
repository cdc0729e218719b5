"""Warns of policies and grants that cannot work, before a recipient is refused for them."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

from sharing_server.access.recipient import Recipient
from sharing_server.admin.consequences.consequence import Consequence
from sharing_server.admin.consequences.options import lifts
from sharing_server.admin.explain import missing_properties
from sharing_server.admin.readers import SPARK
from sharing_server.admin.view_checks import planned_configuration
from sharing_server.admin.views.discovery import faults_by_schema
from sharing_server.admin.views.table_facts import require_servable
from sharing_server.config.recipients import utc_text
from sharing_server.config.shares import ANY_TABLE
from sharing_server.errors import PolicyDoesNotFit, SharingError
from sharing_server.policy.policy import require_fitting
from sharing_server.push.targets import targets_of
from sharing_server.scan.planner import shown_configuration
from sharing_server.shares.share import Share, SharedSchema, SharedTable
from sharing_server.shares.view_locations import definition_at
from sharing_server.state import ServerState

_PATIENCE_SECONDS = 3
_AT_ONCE = 8
_MOST_TABLES_OPENED = 100
_MOST_LOOKED_AT = 1000
"""The limit on how many of a change's tables, and of their share's recipients, are checked."""
_MOST_TWINS_LOOKED_FOR = 50  # Every edit of a table pays for these.
_MOST_NAMED = 20


def unreadable_for(recipient: Recipient) -> Iterator[str]:
    """Yields what a recipient cannot read, as far as that can be told without opening a table."""
    yield from _padded_properties(recipient)
    for share in recipient.shares.values():
        if not any(each.listed or each.settings.discover for each in share.schemas.values()):
            yield f"The share {share.name} has no tables."
        if missing_properties(share.properties_used, recipient):
            found = (_lack(recipient, table) for table in _known_tables(share.schemas.values()))
            yield from islice(filter(None, found), _MOST_NAMED)


async def warnings_of_recipient(state: ServerState, name: str) -> list[str]:
    """Lists what a recipient cannot read."""
    if (recipient := state.authenticator.defined(name.lower())) is None:
        return []
    if (end := recipient.contract_ends) and recipient.seconds_of_contract <= 0:
        return [f"{name} gets nothing, as its contract ended at {utc_text(end)}."]
    return [*unreadable_for(recipient), *await misfits_of_recipient(state, recipient)]


async def misfits_of_recipient(state: ServerState, recipient: Recipient) -> list[str]:
    """Tries a recipient's properties on the columns that they are for, for a few seconds."""
    warnings: list[str] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            shares = (share for share in recipient.shares.values() if share.properties_used)
            tables = await _first_tables(s for share in shares for s in share.schemas.values())
            for table in [t for t in tables if t.options.properties_used][:_MOST_TABLES_OPENED]:
                warnings += filter(None, [await _misfit(state, recipient, table)])
    return warnings


async def misfits_in_tables(state: ServerState, tables: Sequence[SharedTable]) -> list[str]:
    """Tries the properties of some tables' recipients on their columns, for a few seconds."""
    warnings: list[str] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            for table in tables[:_MOST_TABLES_OPENED]:
                warnings += await misfits_of_holders(state, table)
    return warnings


async def misfits_of_holders(state: ServerState, table: SharedTable) -> list[str]:
    """Says which recipients have a property that does not fit its column in a table."""
    holders = state.holders_of(table.share).recipients() if table.options.properties_used else ()
    recipients = filter(None, map(state.authenticator.defined, islice(holders, _MOST_LOOKED_AT)))
    found = [await _misfit(state, r, table) for r in recipients if r.seconds_of_contract > 0]
    return sorted(filter(None, found))[:_MOST_NAMED]


async def warnings_of_schemas(
    state: ServerState, share: Share, *schemas: SharedSchema
) -> list[str]:
    """Lists the warnings of some schemas' tables, and their share's needless exemptions."""
    tables = [*islice(_known_tables(schemas), _MOST_LOOKED_AT)]
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            tables += await _first_tables(each for each in schemas if each.settings.discover)
    return [
        *_needless_exemptions(share),
        *await _search_warnings(share, schemas),
        *await warnings_of_tables(state, [*dict.fromkeys(tables)]),
    ]


async def warnings_of_tables(state: ServerState, tables: Sequence[SharedTable]) -> list[str]:
    """Says who lacks a property that tables use, and tries their policies for a few seconds."""
    warnings = [*missing_properties_of_holders(state, tables, _MOST_LOOKED_AT)]
    if len(tables) == 1:
        warnings += _wider_twins(state, tables[0])
    slots = asyncio.Semaphore(_AT_ONCE)

    async def try_policy(table: SharedTable) -> None:
        try:
            async with slots:
                if view := definition_at(table.location):  # It may be a draft, so none is computed.
                    require_fitting(table.options, await planned_configuration(state, view))
                else:
                    await require_servable(state, table)
        except PolicyDoesNotFit as error:
            warnings.append(
                f"Every recipient is refused {table}: {error.detail}.{_remedy(state, table, error)}"
            )
        except SharingError as error:
            warnings.append(f"{table} does not open, so its policy was not tried: {error}")

    named = [t for t in tables if t.options.names_columns and t.name != ANY_TABLE]
    named += [t for t in tables if definition_at(t.location) and not t.options.names_columns]
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await asyncio.gather(*map(try_policy, named[:_MOST_TABLES_OPENED]))
    return sorted(warnings)


async def warnings_of_consequences(
    state: ServerState, consequences: Sequence[Consequence]
) -> list[str]:
    """Lists the warnings of the recipients and tables that a change has consequences for."""
    warnings: list[str] = []
    tables: list[SharedTable] = []
    subjects = [*dict.fromkeys((c.about, c.subject) for c in consequences)]
    for about, subject in subjects[:_MOST_NAMED]:
        if about == "recipient":
            warnings += await warnings_of_recipient(state, subject)
        elif subject.count(".") > 1:
            share, schema, table = subject.lower().rsplit(".", 2)
            if share in state.shares and (found := state.shares[share].schemas.get(schema)):
                if table == ANY_TABLE:
                    tables += await _first_tables([found])
                tables += filter(None, [found.known_table(table)])
    tables = [*dict.fromkeys(tables)]
    warnings += await warnings_of_tables(state, tables)
    return [*dict.fromkeys(warnings + await misfits_in_tables(state, tables))]


async def warnings_of_push(state: ServerState) -> list[str]:
    """Lists why webhooks and destinations would get nothing, or less than they name."""
    warnings = []
    for name in sorted(state.recipients.with_push()):
        for target in targets_of(state, name):
            found = (*target.unusable_secrets(), *await target.warnings())
            warnings += [f"The {target.kind} {target.name} of {name}: {each}" for each in found]
    return warnings


def warnings_of_all(state: ServerState) -> Iterator[str]:
    """Yields what `check` warns of in every share. Schemas that have searched say more."""
    for recipient in filter(None, map(state.authenticator.defined, state.recipients)):
        yield from _padded_properties(recipient)
    for share in state.shares.values():
        tables = [*_known_tables(share.schemas.values())]
        yield from missing_properties_of_holders(state, tables, None)
        yield from _needless_exemptions(share)
        if share.properties_used:
            for table in tables:
                if not (table.options.properties_used or share.settings.exempts(*table.names[1:])):
                    yield (
                        f"Every recipient gets the same rows of {table}, while other tables of its "
                        "share have a ${recipient.…} filter. Give it one, or put "
                        f"{table.schema}.{table.name} under the share's exempt."
                    )
        for schema in share.schemas.values():
            for location, name in schema.passed_by.items():
                yield (
                    f"{share.name}.{schema.name} does not discover {location}, as that was listed "
                    f"as {name} and then unlisted. List it again to share it, or exclude it."
                )


def missing_properties_of_holders(
    state: ServerState, tables: Sequence[SharedTable], most: int | None
) -> Iterator[str]:
    """Yields who lacks a property that some of the tables use, among `most` of each share's."""
    users: dict[tuple[str, str], list[SharedTable]] = {}
    for table in tables:
        for name in sorted(table.options.properties_used):
            users.setdefault((table.share, name), []).append(table)
    for (share, name), using in users.items():
        holders, known = state.holders_of(share), state.recipients
        lacking = [h for h in islice(holders.recipients(), most) if not known.has_property(h, name)]
        lacking += [holder for holder, has in holders.in_the_config().items() if name not in has]
        if lacking:
            yield f"{_some(lacking)} cannot read {_some(using)}, for lack of the property {name}."


async def _misfit(state: ServerState, recipient: Recipient, table: SharedTable) -> str | None:
    try:
        grant = await recipient.grant(*table.names)
        await shown_configuration(state.granted_table(grant), SPARK)
    except PolicyDoesNotFit as error:
        return f"{recipient.name} cannot read {table}: {error.detail}."
    except SharingError:  # A missing property and a table that does not open are told elsewhere.
        pass
    return None


def _padded_properties(recipient: Recipient) -> Iterator[str]:
    for name, values in recipient.properties.items():
        if padded := [value for value in values if value != value.strip()]:
            yield f"The {name} of {recipient.name}, {padded[0]!r}, matches only with its spaces."


def _lack(recipient: Recipient, table: SharedTable) -> str | None:
    used = table.options.properties_used
    if not (lacking := missing_properties(used, recipient)):
        return None
    unused = recipient.properties.keys() - used
    near = [match for name in sorted(used) for match in get_close_matches(name, unused, 1)]
    hint = f' Is "{near[0]}" misspelt?' if near else ""
    return f"{recipient.name} cannot read {table}: it lacks {lacking}.{hint}"


def _wider_twins(state: ServerState, table: SharedTable) -> Iterator[str]:
    """Warns of a table that shows what another of its schema keeps back of the same files."""
    schema = state.shares[table.share.lower()].schemas[table.schema.lower()]
    location = str(table.location)
    for other in islice(schema.listed.values(), _MOST_TWINS_LOOKED_FOR):
        is_twin = other.location == location and other.name != table.name
        if is_twin and (found := lifts(schema.options_of(other), table.options)):
            yield f"{table} has the location of {other.name}, and there {found[0].text}."


async def _search_warnings(share: Share, schemas: Sequence[SharedSchema]) -> list[str]:
    faults = await faults_by_schema([(share, schema) for schema in schemas])
    return [f"{name}: {fault}" for name, found in faults.items() for fault in found]


def _needless_exemptions(share: Share) -> Iterator[str]:
    for entry in share.settings.exempt:
        schema_name, _, table = entry.lower().partition(".")
        schema = share.schemas.get(schema_name)
        if not (
            schema and (table == ANY_TABLE or table in schema.listed or schema.settings.discover)
        ):
            yield f"The share {share.name} exempts {entry}, which it does not have."


def _remedy(state: ServerState, table: SharedTable, error: PolicyDoesNotFit) -> str:
    """Suggests an exemption, if the share's defaults name the column that the table lacks."""
    share = state.shares[table.share.lower()].settings
    words = set(re.findall(r"\w+", str(share.table_defaults.as_values()).lower()))
    lacking = re.search(r"no column \W?(\w+)", error.detail.lower())
    if not (lacking and lacking[1] in words) or share.exempts(table.schema, table.name):
        return ""
    name = f"{table.schema}.{table.name}"
    return f" If the share's tableDefaults are not for it, put {name} under exempt."


def _known_tables(schemas: Iterable[SharedSchema]) -> Iterator[SharedTable]:
    """Yields the listed tables, and one that stands for those that each schema discovers."""
    for schema in schemas:
        yield from filter(None, map(schema.known_table, schema.listed))
        yield from filter(None, [schema.any_discovered()])


async def _first_tables(schemas: Iterable[SharedSchema]) -> list[SharedTable]:
    tables: list[SharedTable] = []
    for schema in schemas:
        names = (await schema.table_names())[: _MOST_LOOKED_AT - len(tables)]
        tables += filter(None, map(schema.known_table, names))
    return tables


def _some(items: Sequence[object]) -> str:
    names = sorted(map(str, items))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
