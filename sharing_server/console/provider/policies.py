"""The policy editor, with its preview of what one recipient would get."""

import heapq
from dataclasses import replace

from aiohttp import web

from sharing_server import threads
from sharing_server.access.recipient import Recipient
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.outcome import Edit
from sharing_server.admin.edits.shares import put_table, set_exemption
from sharing_server.admin.etags import ALWAYS
from sharing_server.admin.explain import Explanation, explain
from sharing_server.admin.locations import allowed_location, checked_location
from sharing_server.admin.lookup import known_recipient, shared_table
from sharing_server.admin.shown_rows import note_sample
from sharing_server.admin.views.table_facts import require_servable, source_configuration
from sharing_server.config.document import Document
from sharing_server.config.shares import PARQUET, SchemaSettings
from sharing_server.config.table_options import TableOptions
from sharing_server.console.page_request import or_message
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.provider.policy_form import FIELD_OF_KEY, PolicyForm
from sharing_server.console.provider.shares import table_name_for
from sharing_server.console.provider.tables import named_table
from sharing_server.console.rendering import link, off_the_loop
from sharing_server.errors import (
    BrokenTable,
    ConfigError,
    Forbidden,
    NotFound,
    PolicyDoesNotFit,
    SharingError,
)
from sharing_server.policy.policy import require_fitting
from sharing_server.shares.share import Share, SharedTable
from sharing_server.state import ServerState

pages = Pages(ConsoleRequest)

_PREVIEW_ROWS = 10
_SUGGESTED = 200


@pages.add("/edit-table", "GET", "POST")
async def edit_table(page_request: ConsoleRequest) -> web.Response:
    """Edits a table with a `name`, or a new one with a `share` and a `location`."""
    form = page_request.form
    shared = await named_table(page_request) if page_request["name"] else _new_table(page_request)
    current = page_request.views.view_of(shared) if page_request["name"] else None
    page_request.require_changeable(current)
    source = await or_message(source_configuration(page_request.state, shared))
    values = current.settings if current else _source_keys(shared)
    share = page_request.state.shares[shared.share.lower()]
    defaults = _defaults_for(share, shared.schema, shared.name).model_dump(
        mode="json", by_alias=True, exclude_defaults=True
    )
    if defaults.get("historyShared") is False:  # As it is where no default says anything.
        del defaults["historyShared"]
    is_exempt = share.settings.exempts(shared.schema, shared.name)
    readable = None if isinstance(source, str) else source
    editor = await off_the_loop(
        PolicyForm, values, defaults, readable, shared.options.shares_history
    )
    names = (
        shared.names if current else (shared.share, form["schema"].strip(), form["name"].strip())
    )

    async def show(status: int, preview: Explanation | None = None) -> web.Response:
        holders = page_request.state.holders_of(shared.share).recipients()
        return page_request.render(
            "edit_table",
            status,
            shared=shared,
            table=current,
            editor=editor,
            unreadable=source if isinstance(source, str) else None,
            defaults=defaults,
            may_be_exempt=is_exempt
            or share.properties_used
            or share.settings.table_defaults.as_values(),
            holders=await off_the_loop(lambda: heapq.nsmallest(_SUGGESTED, holders)),
            preview=preview,
        )

    def edit(change: AccessChange) -> None:
        only = ALWAYS if is_preview else page_request.precondition
        if form["exempt"] != form["wasExempt"]:
            set_exemption(change, *names, is_exempt=bool(form["exempt"]))
        is_discovered = bool(current and current.discovered)
        put_table(change, *names, editor.values(form) | {"discovered": is_discovered}, only)
        draft = (
            change.state.shares[names[0].lower()]
            .schemas[names[1].lower()]
            .known_table(names[2].lower())
        )
        wants_history = form["historyShared"] and not shared.options.shares_history
        if draft and wants_history and not draft.options.shares_history:
            raise ConfigError("The share's defaults do not share history.", at=["historyShared"])
        if draft and draft.location == shared.location and not isinstance(source, str):
            try:
                require_fitting(draft.options, source)
            except PolicyDoesNotFit as error:
                raise ConfigError(error.detail) from None

    form.fields = dict.fromkeys(("exempt", "wasExempt"), "on" if is_exempt else "") | form.fields
    try:
        await off_the_loop(editor.take, form)
    except SharingError as error:
        form.refuse(error, FIELD_OF_KEY)
        return await show(page_request.describe_failure(error)[1])
    if page_request.request.method != "POST":
        form.fields |= {"schema": shared.schema, "name": shared.name}
        form.fields["etag"] = current.etag if current and not current.discovered else ""
        return await show(200)
    if is_preview := bool(form.fields.pop("preview", "")):
        try:
            state = (await threads.compute(page_request.administration.dry_run, edit)).state
            shown = await _preview(state, names, form["recipient"].strip())
            await note_sample(
                page_request.administration.database, page_request.call.admin.name, shown
            )
            return await show(200, shown)
        except SharingError as error:
            form.refuse(error, FIELD_OF_KEY)
            return await show(page_request.describe_failure(error)[1])
    is_moved = any(form[key].strip() != values.get(key, "") for key in ("location", "format"))
    if "view" not in values and (is_moved or not current) and not form["back"]:
        try:
            await _require_fit_at_new_place(page_request, edit, names)
        except SharingError as error:
            form.refuse(error, FIELD_OF_KEY)
            return await show(page_request.describe_failure(error)[1])
    return await page_request.submit(
        edit,
        show,
        link("table", name=".".join(names), done="saved"),
        current=current,
        aliases=FIELD_OF_KEY,
    )


async def _require_fit_at_new_place(
    page_request: ConsoleRequest, edit: Edit[None], names: tuple[str, str, str]
) -> None:
    """Refuses a location that holds no table, or one whose columns the policy does not fit."""
    try:
        state = (await threads.compute(page_request.administration.dry_run, edit)).state
    except SharingError:  # Saving will tell.
        return
    try:
        await require_servable(state, await shared_table(state, ".".join(names)))
    except PolicyDoesNotFit as error:
        message = f"The policy does not fit the table at this location: {error.detail}."
        raise ConfigError(message, at=["location"]) from None
    except BrokenTable as error:
        raise ConfigError(error.message, detail=error.detail, at=["location"]) from None


def _new_table(page_request: ConsoleRequest) -> SharedTable:
    share = page_request.views.share(page_request["share"], whole=False)
    page_request.require_changeable(share)
    place = allowed_location(
        page_request.state.settings, checked_location(page_request["location"]), "location"
    )
    if config_error := page_request.state.settings.config_error_for(str(place), TableOptions()):
        raise ConfigError(config_error)
    owner, name = page_request.state.shares[share.name.lower()], table_name_for(str(place))
    schema = next((each.name for each in owner.schemas.values()), "default")
    if page_request["format"] == PARQUET and not place.is_in_catalog:
        place = replace(place, derivation=PARQUET)
    return SharedTable(share.name, "", schema, name, "", place, _defaults_for(owner, schema, name))


def _source_keys(new: SharedTable) -> Document:
    is_parquet = new.location.derivation == PARQUET
    return {"location": str(new.location)} | ({"format": PARQUET} if is_parquet else {})


def _defaults_for(share: Share, schema: str, table: str) -> TableOptions:
    found = share.schemas.get(schema.lower())
    settings = found.settings if found else SchemaSettings.from_values({"name": schema}, None)
    return share.settings.options_of(settings, table)


async def _preview(state: ServerState, names: tuple[str, str, str], name: str) -> Explanation:
    """Explains a table as if the recipient had its share.

    Without a name, it does so for a recipient that has no properties.
    """
    try:
        recipient = known_recipient(state, name) if name else Recipient("A recipient", {})
        return await explain(
            state, replace(recipient, shares=state.shares), ".".join(names), _PREVIEW_ROWS
        )
    except PolicyDoesNotFit as error:
        raise ConfigError(error.detail) from None
    except (NotFound, Forbidden) as error:
        raise ConfigError(error.message, at=["recipient"]) from None
