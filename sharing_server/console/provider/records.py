"""The pages of usage and of the trail."""

from datetime import UTC, datetime

from aiohttp import web

from sharing_server.admin.views import records
from sharing_server.admin.views.records import TrailQuery, UsageQuery
from sharing_server.api.admin.record_routes import send_csv
from sharing_server.console.charts import usage_charts
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.visit import Pages

pages = Pages(ConsoleVisit)


@pages.add("/usage")
async def usage(visit: ConsoleVisit) -> web.StreamResponse:
    """This month's, unless other days are asked for."""
    month = datetime.now(UTC).date().replace(day=1).isoformat()
    visit.form.fields = {"by": "recipient,table"} | (
        {} if "since" in visit.request.query else {"since": month}
    )
    visit.form.fields |= {key: value for key, value in visit.request.query.items() if value}
    query = visit.query(UsageQuery, by=visit.form["by"], since=visit.form["since"] or None)
    administration = visit.administration
    if query.format == "csv":
        return await send_csv(visit.request, "usage", records.usage_csv(administration, query))
    page = await records.list_usage(administration, query)
    charts = await usage_charts(administration, query)
    return visit.render("usage", page=page, charts=charts, keys=query.by.split(","))


@pages.add("/trail")
async def trail(visit: ConsoleVisit) -> web.StreamResponse:
    query, database = visit.query(TrailQuery), visit.administration.database
    if query.format == "csv":
        return await send_csv(visit.request, "trail", records.trail_csv(database, query))
    visit.form.fields = dict(visit.request.query)
    return visit.render("trail", page=await records.list_trail(database, query))
