"""The pages of recipients and their grants."""

from collections.abc import Callable
from functools import partial

from aiohttp import web

from sharing_server.admin import invitations
from sharing_server.admin.edits import recipients as edits
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.explain import missing_properties
from sharing_server.admin.lookup import known_recipient
from sharing_server.admin.views.health import list_requests
from sharing_server.admin.views.paging import Listing, Paging, Search
from sharing_server.admin.views.recipients import (
    RecipientListing,
    RecipientView,
    list_recipients,
    show_recipient,
)
from sharing_server.admin.views.records import UsageQuery, list_usage
from sharing_server.admin.views.shares import page_of_tables
from sharing_server.admin.warnings import misfits_of_recipient
from sharing_server.api.admin.record_routes import flush_usage
from sharing_server.config.document import Document
from sharing_server.console.charts import of_last_days, usage_charts
from sharing_server.console.forms import pairs_of, text_of, text_of_pairs, with_changes
from sharing_server.console.page_request import or_message
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.rendering import link, off_the_loop
from sharing_server.errors import NotFound

pages = Pages(ConsoleRequest)

_OFFERED = Listing.from_values({"maxResults": 200}, None)
_TICKABLE = 30


@pages.add("/recipients")
async def recipients(page_request: ConsoleRequest) -> web.Response:
    page = await list_recipients(page_request.administration, page_request.query(RecipientListing))
    return page_request.render("recipients", page=page)


@pages.add("/recipient", "GET", "POST")
async def recipient(page_request: ConsoleRequest) -> web.Response:
    """Shows a recipient's shares and tables. A POST grants it a share."""
    found = await named_recipient(page_request)

    async def show(status: int) -> web.Response:
        caller = known_recipient(page_request.state, found.name)
        page = await page_of_tables(caller.shares.values(), page_request.query(Search))
        lacks = {
            table: missing_properties(table.options.properties_used, caller) for table in page.items
        }
        shares = await off_the_loop(page_request.views.shares, _OFFERED)
        offered = [share.name for share in shares.items if share.name.lower() not in caller.shares]
        return page_request.render(
            "recipient", status, recipient=found, page=page, lacks=lacks, offered=offered
        )

    if page_request.request.method != "POST":
        return await show(200)
    return await page_request.submit(
        lambda change: edits.grant(change, found.name, [page_request.form["shares"].strip()]),
        show,
        link("recipient", name=found.name, done="granted"),
    )


@pages.add("/recipient-misfits")
async def recipient_misfits(page_request: ConsoleRequest) -> web.Response:
    recipient = known_recipient(page_request.state, page_request["name"])
    misfits = await misfits_of_recipient(page_request.state, recipient)
    return page_request.render("recipient_misfits", misfits=misfits)


@pages.add("/recipient-secrets")
async def recipient_secrets(page_request: ConsoleRequest) -> web.Response:
    found = await named_recipient(page_request)
    listing = invitations.list_invitations(
        page_request.administration, found.name, page_request.query(Paging)
    )
    return page_request.render("recipient_secrets", recipient=found, page=await or_message(listing))


@pages.add("/recipient-usage")
async def recipient_usage(page_request: ConsoleRequest) -> web.Response:
    found, administration = await named_recipient(page_request), page_request.administration
    query = of_last_days(page_request.query(UsageQuery, recipient=found.name, by="table,door"))
    await flush_usage(page_request.request, query)
    charts = await usage_charts(administration, query)
    return page_request.render(
        "recipient_usage",
        recipient=found,
        charts=charts,
        page=await list_usage(administration, query),
    )


@pages.add("/recipient-requests")
async def recipient_requests(page_request: ConsoleRequest) -> web.Response:
    found = await named_recipient(page_request)
    page = await list_requests(page_request.administration, found.name, page_request.query(Search))
    return page_request.render("recipient_requests", recipient=found, page=page)


@pages.add("/edit-recipient", "GET", "POST")
async def edit_recipient(page_request: ConsoleRequest) -> web.Response:
    current = await named_recipient(page_request) if page_request["name"] else None
    form = page_request.form
    page_request.require_changeable(current)
    values: Document = current.settings if current else {"shares": form.ticked("share-")}
    name = current.name if current else form["name"].strip()
    before = {
        "comment": values.get("comment", ""),
        "contact": values.get("contact", ""),
        "expires": values.get("expires", "").removesuffix("T00:00:00Z"),
        "limits": text_of(f"{key} = {value}" for key, value in values.get("limits", {}).items()),
        "properties": text_of_pairs(values.get("properties", {})),
        "allowedIps": text_of(values.get("allowedIps")),
        "selfRotation": str(values.get("selfRotation", "")).lower(),
    }

    async def show(status: int) -> web.Response:
        offered = (await off_the_loop(page_request.views.shares, _OFFERED)).items
        return page_request.render(
            "edit_recipient",
            status,
            recipient=current,
            offered=offered[:_TICKABLE],
            has_more=bool(offered[_TICKABLE:]),
        )

    def edit(change: AccessChange) -> None:
        readers: dict[str, Callable[[str], object]] = {
            **dict.fromkeys(("comment", "contact", "expires"), str),
            "limits": lambda text: {
                key: last for key, [*_, last] in pairs_of(text, "limits").items()
            },
            "properties": partial(pairs_of, key="properties"),
            "allowedIps": _networks,
            "selfRotation": str,
        }
        edits.put_recipient(
            change, name, with_changes(values, before, form, readers), page_request.precondition
        )

    await off_the_loop(form.start_from, before)
    if page_request.request.method != "POST":
        form.fields["etag"] = current.etag if current else ""
        return await show(200)
    done = "saved" if current else "created"
    return await page_request.submit(
        edit,
        show,
        link("recipient", name=name, done=done),
        current=current,
    )


@pages.add("/ungrant", "GET", "POST")
async def ungrant(page_request: ConsoleRequest) -> web.Response:
    name, share = page_request["name"], page_request["share"]

    def edit(change: AccessChange) -> None:
        held = change.state.recipients.get(name.lower())
        if held and share.lower() not in map(str.lower, held.shares):
            raise NotFound(f"{name} is not granted the share {share}.")
        edits.ungrant(change, name, [share])

    return await page_request.act(
        edit,
        title=f"Take {share} from {name}?",
        verb="Take the share away",
        back=link("recipient", name=name),
        next_page=link("recipient", name=name, done="removed"),
    )


@pages.add("/remove-recipient", "GET", "POST")
async def remove_recipient(page_request: ConsoleRequest) -> web.Response:
    return await page_request.act(
        lambda change: edits.delete_recipient(change, page_request["name"]),
        title=f"Remove {page_request['name']}?",
        verb="Remove recipient",
        back=link("recipient", name=page_request["name"]),
        next_page=link("recipients", done="removed"),
    )


async def named_recipient(page_request: ConsoleRequest) -> RecipientView:
    """Gives the recipient that the URL's `name` says."""
    administration, state = page_request.administration, page_request.state
    return await show_recipient(administration, page_request["name"], state)


def _networks(text: str) -> list[str]:
    return text.replace(",", " ").split()
