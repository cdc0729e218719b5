"""The pages of usage and of the trail."""

import codecs
from collections.abc import AsyncGenerator
from datetime import UTC, datetime

from aiohttp import web

from sharing_server.admin.views import records
from sharing_server.admin.views.records import TrailQuery, UsageQuery
from sharing_server.api.admin.record_routes import send_csv
from sharing_server.console.charts import usage_charts
from sharing_server.console.page_request import Pages
from sharing_server.console.provider.page_request import ConsoleRequest

pages = Pages(ConsoleRequest)


@pages.add("/usage")
async def usage(page_request: ConsoleRequest) -> web.StreamResponse:
    """Shows this month's usage, unless other days are asked for."""
    month = datetime.now(UTC).date().replace(day=1).isoformat()
    page_request.form.fields = {"by": "recipient,table"} | (
        {} if "since" in page_request.request.query else {"since": month}
    )
    page_request.form.fields |= {
        key: value for key, value in page_request.request.query.items() if value
    }
    query = page_request.query(
        UsageQuery, by=page_request.form["by"], since=page_request.form["since"] or None
    )
    administration = page_request.administration
    if query.format == "csv":
        return await _send_sheet(page_request, "usage", records.usage_csv(administration, query))
    page = await records.list_usage(administration, query)
    charts = await usage_charts(administration, query)
    return page_request.render("usage", page=page, charts=charts, keys=query.by.split(","))


@pages.add("/trail")
async def trail(page_request: ConsoleRequest) -> web.StreamResponse:
    query, database = page_request.query(TrailQuery), page_request.administration.database
    if query.format == "csv":
        return await _send_sheet(page_request, "trail", records.trail_csv(database, query))
    page_request.form.fields = dict(page_request.request.query)
    return page_request.render("trail", page=await records.list_trail(database, query))


async def _send_sheet(
    page_request: ConsoleRequest, name: str, text: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    """Sends CSV with a byte order mark, without which Excel does not take it for UTF-8."""

    async def marked() -> AsyncGenerator[bytes, None]:
        yield codecs.BOM_UTF8 + await anext(text)
        async for chunk in text:
            yield chunk

    return await send_csv(page_request.request, name, marked())
