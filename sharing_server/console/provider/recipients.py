"""The pages of recipients and their grants."""

from collections.abc import Callable
from datetime import date
from functools import partial

from aiohttp import web

from sharing_server.admin import invitations
from sharing_server.admin.edits import recipients as edits
from sharing_server.admin.edits.change import Change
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
from sharing_server.config.document import Document
from sharing_server.console.charts import usage_charts
from sharing_server.console.forms import pairs_of, text_of, text_of_pairs, with_changes
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.rendering import link
from sharing_server.console.visit import Pages, or_message

pages = Pages(ConsoleVisit)

_OFFERED = Listing.from_values({"maxResults": 200}, None)
_TICKABLE = 30


@pages.add("/recipients")
async def recipients(visit: ConsoleVisit) -> web.Response:
    page = await list_recipients(visit.administration, visit.query(RecipientListing))
    return visit.render("recipients", page=page)


@pages.add("/recipient", "GET", "POST")
async def recipient(visit: ConsoleVisit) -> web.Response:
    """Its shares and tables. A POST grants it a share."""
    found = await named_recipient(visit)

    async def show(status: int) -> web.Response:
        caller = known_recipient(visit.state, found.name)
        page = await page_of_tables(caller.shares.values(), visit.query(Search))
        lacks = {
            table: missing_properties(table.options.properties_used, caller) for table in page.items
        }
        offered = [
            s.name
            for s in visit.views.shares(_OFFERED).items
            if s.name.lower() not in caller.shares
        ]
        return visit.render(
            "recipient", status, recipient=found, page=page, lacks=lacks, offered=offered
        )

    if visit.request.method != "POST":
        return await show(200)
    return await visit.submit(
        lambda change: edits.grant(change, found.name, [visit.form["shares"].strip()]),
        show,
        lambda: visit.redirect("recipient", name=found.name, done="granted"),
    )


@pages.add("/recipient-secrets")
async def recipient_secrets(visit: ConsoleVisit) -> web.Response:
    found = await named_recipient(visit)
    listing = invitations.list_invitations(visit.administration, found.name, visit.query(Paging))
    return visit.render("recipient_secrets", recipient=found, page=await or_message(listing))


@pages.add("/recipient-usage")
async def recipient_usage(visit: ConsoleVisit) -> web.Response:
    found, administration = await named_recipient(visit), visit.administration
    query = visit.query(UsageQuery, recipient=found.name, by="table,door")
    charts = await usage_charts(administration, query)
    query = query.model_copy(update={"since": date.fromisoformat(charts[0].bars[0].day)})
    return visit.render(
        "recipient_usage",
        recipient=found,
        charts=charts,
        page=await list_usage(administration, query),
    )


@pages.add("/recipient-requests")
async def recipient_requests(visit: ConsoleVisit) -> web.Response:
    found = await named_recipient(visit)
    page = await list_requests(visit.administration, found.name, visit.query(Search))
    return visit.render("recipient_requests", recipient=found, page=page)


@pages.add("/edit-recipient", "GET", "POST")
async def edit_recipient(visit: ConsoleVisit) -> web.Response:
    current, form = await named_recipient(visit) if visit["name"] else None, visit.form
    visit.require_changeable(current)
    values: Document = current.settings if current else {"shares": form.ticked("share-")}
    name = current.name if current else form["name"].strip()
    before = {
        "comment": values.get("comment", ""),
        "properties": text_of_pairs(values.get("properties", {})),
        "allowedIps": text_of(values.get("allowedIps")),
        "selfRotation": str(values.get("selfRotation", "")).lower(),
    }

    async def show(status: int) -> web.Response:
        offered = visit.views.shares(_OFFERED).items
        return visit.render(
            "edit_recipient",
            status,
            recipient=current,
            offered=offered[:_TICKABLE],
            has_more=bool(offered[_TICKABLE:]),
        )

    def edit(change: Change) -> None:
        readers: dict[str, Callable[[str], object]] = {
            "comment": str,
            "properties": partial(pairs_of, key="properties"),
            "allowedIps": _networks,
            "selfRotation": str,
        }
        edits.put_recipient(
            change, name, with_changes(values, before, form, readers), visit.precondition
        )

    form.start_from(before)
    if visit.request.method != "POST":
        form.fields["etag"] = current.etag if current else ""
        return await show(200)
    done = "saved" if current else "created"
    return await visit.submit(
        edit, show, lambda: visit.redirect("recipient", name=name, done=done), current=current
    )


@pages.add("/ungrant", "GET", "POST")
async def ungrant(visit: ConsoleVisit) -> web.Response:
    name, share = visit["name"], visit["share"]
    return await visit.act(
        lambda change: edits.ungrant(change, name, [share]),
        title=f"Take {share} from {name}?",
        verb="Take the share away",
        back=link("recipient", name=name),
        done=lambda: visit.redirect("recipient", name=name, done="removed"),
    )


@pages.add("/remove-recipient", "GET", "POST")
async def remove_recipient(visit: ConsoleVisit) -> web.Response:
    return await visit.act(
        lambda change: edits.delete_recipient(change, visit["name"]),
        title=f"Remove {visit['name']}?",
        verb="Remove recipient",
        back=link("recipient", name=visit["name"]),
        done=lambda: visit.redirect("recipients", done="removed"),
    )


async def named_recipient(visit: ConsoleVisit) -> RecipientView:
    return await show_recipient(visit.administration, visit["name"])


def _networks(text: str) -> list[str]:
    return text.replace(",", " ").split()
