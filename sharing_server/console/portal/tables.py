"""A recipient's tables: browsing, columns, rows and downloads."""

import re

from aiohttp import web

from sharing_server.access.read_terms import reading_of
from sharing_server.admin.explain import sample_of
from sharing_server.admin.readers import GLANCE, readability
from sharing_server.admin.views.paging import Search
from sharing_server.api.context import event_of, exporting, planning
from sharing_server.api.export_routes import send_export
from sharing_server.api.routes import EXPORT
from sharing_server.console.forms import Form
from sharing_server.console.pages import Pages
from sharing_server.console.portal.page_request import PORTAL_ROUTE, PortalRequest
from sharing_server.console.portal.search import comments_of, description_of, find_in_tables
from sharing_server.console.portal.snippets import USUAL_TOOLS, snippets_for
from sharing_server.console.rendering import off_the_loop
from sharing_server.doors.export.csv import Guard
from sharing_server.doors.export.download import ExportQuery, UnknownColumn
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.doors.export.xlsx import SheetTooLarge
from sharing_server.doors.sharing.query import integer
from sharing_server.errors import InvalidRequest
from sharing_server.scan.planner import plan_snapshot, shown_configuration
from sharing_server.scan.reader import OWN_READER
from sharing_server.scan.spec import ScanSpec
from sharing_server.scan.versions import latest_version

pages = Pages(PortalRequest, PORTAL_ROUTE)

_PREVIEW_ROWS = 20
_LABELS = {
    "limit": "Rows at most",
    "since": "Only changes since version",
    "where": "Only rows where",
}
_FORMATS = {
    "xlsx": "Excel, up to a million rows",
    "csv": "CSV",
    "jsonl": "JSON lines",
    "parquet": "Parquet",
}


@pages.add("/", action="portal_tables")
async def portal_tables(page_request: PortalRequest) -> web.Response:
    recipient = page_request.caller
    chosen = recipient.share(page_request["share"]) if page_request["share"] else None
    shares, query = [*recipient.shares.values()], page_request.query(Search)
    finds = await find_in_tables(
        page_request.state, recipient, [chosen] if chosen else shares, query
    )
    return page_request.render("tables", finds=finds, page=finds.page, chosen=chosen, shares=shares)


@pages.add("/table", action="portal_table")
async def portal_table(page_request: PortalRequest) -> web.Response:
    table = (await page_request.grant()).table
    has_urls = "url" in table.options.access_modes
    return page_request.render("table", table=table, has_urls=has_urls, formats=_FORMATS)


@pages.add("/code", action="portal_code")
async def portal_code(page_request: PortalRequest) -> web.Response:
    """Gives a program for each tool that can read a table as this recipient gets it."""
    grant, recipient = await page_request.grant(), page_request.caller
    async with planning(page_request.request, grant) as table:
        obstacles = (await readability(table, GLANCE)).obstacles
    known = page_request.state.recipients.get(recipient.name)
    types = {token.sha256: token.type for token in known.tokens} if known else {}
    snippets = snippets_for(
        grant.table.names,
        page_request.profile_file,
        [client for client, obstacle in obstacles.items() if obstacle is None],
        is_oauth=types.get(recipient.secret_hash) == "oauth",
    )
    others = [tool for tool in USUAL_TOOLS if all(each.tool != tool for each in snippets)]
    return page_request.render("code", snippets=snippets, others=others)


@pages.add("/columns", action="portal_columns")
async def portal_columns(page_request: PortalRequest) -> web.Response:
    async with planning(page_request.request, grant := await page_request.grant()) as table:
        shown = await shown_configuration(table, OWN_READER)
    return page_request.render(
        "columns",
        columns=shown.schema.columns,
        comments=await off_the_loop(comments_of, shown),
        description=description_of(grant.table, shown),
    )


@pages.add("/rows", action="portal_rows")
async def portal_rows(page_request: PortalRequest) -> web.Response:
    grant, event = await page_request.grant(), event_of(page_request.request)
    async with exporting(page_request.request, grant):
        async with planning(page_request.request, grant) as table:
            scan = await plan_snapshot(table, ScanSpec(limit=_PREVIEW_ROWS), OWN_READER)
        event.first_version = event.last_version = scan.version
        event.reading = reading_of("preview", grant, scan.version, scan.configuration.schema)
        sample = await sample_of(ScanRows(scan, table.settings.state_dir), _PREVIEW_ROWS)
    return page_request.render("rows", sample=sample, version=scan.version)


@pages.add("/download-options", action="portal_download_options", door=EXPORT)
async def portal_download_options(page_request: PortalRequest) -> web.Response:
    return await _download_form(page_request, 200)


@pages.add("/download", "GET", "POST", action="portal_download", door=EXPORT, checks_form=False)
async def portal_download(page_request: PortalRequest) -> web.StreamResponse:
    """Sends a download. A choice of columns is posted, as it may be too long for a URL."""
    request, form, grant = page_request.request, page_request.form, await page_request.grant()
    if request.method != "POST":
        form.fields = dict(request.query)
    given = {key: form[key].strip() or None for key in _LABELS}
    try:
        if request.method == "POST" and not (form["everyColumn"] or form.ticked("column-")):
            raise InvalidRequest("Tick one column or more.")
        query = ExportQuery(
            form["format"] or "csv",
            form.ticked("column-"),
            integer(given, "limit"),
            guard=Guard.SPREADSHEET,
            where=given["where"],
            since=integer(given, "since"),
        )
        async with exporting(request, grant):
            return await send_export(request, grant, query)
    except InvalidRequest as error:
        form.message, status = page_request.describe_failure(error)
        _in_the_words_of_the_form(form, error)
        return await _download_form(page_request, status)


def _in_the_words_of_the_form(form: Form, error: InvalidRequest) -> None:
    """Has a refusal name the form's controls, where it names the parameters of the API."""
    key, rest = re.split(r"\b", error.message + " ", maxsplit=2)[1:]
    if isinstance(error, SheetTooLarge):
        form.message = f"{error.cause} Choose CSV or Parquet, or fewer rows or columns."
    elif isinstance(error, UnknownColumn):
        form.message = f"{error.cause} Open the table again to see its columns."
    elif key in _LABELS:
        form.faulty, form.message = key, f"“{_LABELS[key]}”{rest.rstrip()}"


async def _download_form(page_request: PortalRequest, status: int) -> web.Response:
    grant = await page_request.grant()
    async with planning(page_request.request, grant) as table:
        shown, version = await shown_configuration(table, OWN_READER), await latest_version(table)
    return page_request.render(
        "download",
        status,
        table=grant.table,
        columns=shown.schema.columns,
        version=version,
        labels=_LABELS,
        ticked={*page_request.form.ticked("column-")},
        formats=_FORMATS,
    )
