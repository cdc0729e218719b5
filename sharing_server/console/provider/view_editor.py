"""The pages of a view: its editor with a preview of its rows, and how its refresh is doing."""

import io
from dataclasses import dataclass

from aiohttp import web

from sharing_server import threads
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.shares import put_table, with_allowed_sources
from sharing_server.admin.shown_rows import note_rows_shown
from sharing_server.admin.view_checks import first_rows
from sharing_server.api.context import SERVICE
from sharing_server.config.document import Document
from sharing_server.config.shares import TableSettings
from sharing_server.console.forms import Form, FormFields, pairs_of, text_of_pairs, with_changes
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.provider.tables import named_table
from sharing_server.console.rendering import link
from sharing_server.errors import ConfigError, NotFound, SharingError
from sharing_server.jobs.status import statuses_of
from sharing_server.jobs.views import ViewJob, view_jobs
from sharing_server.rows.json_lines import write_rows
from sharing_server.shares.view_locations import definition_at, view_location

pages = Pages(ConsoleRequest)

_PREVIEW_ROWS = 10
_FIELD_OF_FORMAT = {"delta": "tables", "parquet": "folders"}


@dataclass(frozen=True)
class ViewPreview:
    """A view's columns, each with its type, and some of its rows as JSON."""

    columns: list[tuple[str, str]]
    sample: list[bytes]


@pages.add("/edit-view", "GET", "POST")
async def edit_view(page_request: ConsoleRequest) -> web.Response:
    """Edits the view with a `name`, or makes a new one in a `share`."""
    form, views = page_request.form, page_request.views
    current = views.view_of(await named_table(page_request)) if page_request["name"] else None
    share = views.share(current.share if current else page_request["share"], whole=False)
    page_request.require_changeable(current or share)
    values = current.settings if current else {}
    if current and "view" not in values:
        raise NotFound(f"{page_request['name']} is not a view.")
    fields = _fields_of(values.get("view", {}))
    form.start_from(fields)
    schemas = [each.name for each in page_request.state.shares[share.name.lower()].schemas.values()]

    def names() -> tuple[str, str, str]:
        if current:
            return share.name, current.schema, current.name
        return share.name, form["schema"].strip(), form["name"].strip()

    def edited() -> Document:
        keys = values | {"view": _view_in(form, values.get("view", {}), fields)}
        if not current:
            keys = with_changes(keys, {}, form, {"rowFilter": str, "historyShared": bool})
        return keys

    def edit(change: AccessChange) -> None:
        put_table(change, *names(), edited(), page_request.precondition)

    async def show(status: int, preview: ViewPreview | None = None) -> web.Response:
        return page_request.render(
            "edit_view", status, share=share, table=current, schemas=schemas, preview=preview
        )

    if page_request.request.method != "POST":
        form.fields |= {"schema": next(iter(schemas), "default")}
        form.fields["etag"] = current.etag if current else ""
        return await show(200)
    if form.fields.pop("preview", ""):
        try:
            shown = await _preview(page_request, view := edited()["view"])
            database, actor = page_request.administration.database, page_request.call.admin.name
            await note_rows_shown(
                database, actor, ".".join(names()), len(shown.sample), {"view": view}
            )
            return await show(200, shown)
        except SharingError as error:
            form.refuse(error)
            return await show(page_request.describe_failure(error)[1])
    return await page_request.submit(
        edit,
        show,
        link("table", name=".".join(names()), done="saved"),
        current=current,
    )


@pages.add("/view-refresh")
async def refresh_status(page_request: ConsoleRequest) -> web.Response:
    shared, context = await named_table(page_request), page_request.request.app[SERVICE].jobs
    jobs = [
        job
        for job in await view_jobs(context)
        if isinstance(job, ViewJob) and job.location.bucket == shared.location.bucket
    ]
    if not jobs:
        raise NotFound(f"{shared} is not a view.")
    [status] = await statuses_of(context, jobs)
    return page_request.render("view_refresh", job=status)


async def _preview(page_request: ConsoleRequest, view: Document) -> ViewPreview:
    table = TableSettings.from_values({"name": "preview", "view": view}, None)
    allowed = with_allowed_sources(page_request.state.settings, table).view
    assert allowed
    definition = definition_at(view_location(allowed, is_stored=True))
    assert definition
    plan, rows = await first_rows(page_request.state, definition, _PREVIEW_ROWS)
    lines = io.BytesIO()
    await threads.compute(write_rows, rows, lines)
    return ViewPreview(
        [(c.name, c.type_text) for c in plan.layout.columns], lines.getvalue().splitlines()
    )


def _fields_of(view: Document) -> FormFields:
    sources = _sources_of(view)
    return {
        "sql": view.get("sql", ""),
        **{
            field: text_of_pairs(
                {n: s["location"] for n, s in sources.items() if s.get("format", "delta") == format}
            )
            for format, field in _FIELD_OF_FORMAT.items()
        },
        **{key: ", ".join(view.get(key, ())) for key in ("key", "partitionBy")},
        "refresh": view.get("refresh", ""),
    }


def _view_in(form: Form, view: Document, before: FormFields) -> Document:
    """Gives a view's keys, with those whose fields were edited."""
    changed = with_changes(
        view, before, form, {"sql": str, "refresh": str, "key": _names_in, "partitionBy": _names_in}
    )
    earlier = _sources_of(view)
    sources: Document = {}
    for format, field in _FIELD_OF_FORMAT.items():
        for name, [location, *more] in pairs_of(form[field], field).items():
            if more or name in sources:
                raise ConfigError(f"Two tables have the name {name}.", at=[field])
            kept = {k: v for k, v in earlier.get(name, {}).items() if k == "auxiliaryLocations"}
            sources[name] = kept | {"location": location}
            if format != "delta":
                sources[name]["format"] = format
    return changed | {"tables": sources}


def _sources_of(view: Document) -> dict[str, Document]:
    sources = view.get("tables", {}).items()
    return {name: {"location": each} if isinstance(each, str) else each for name, each in sources}


def _names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
