"""The pages of usage, of reads and of the trail."""

import codecs
from collections.abc import AsyncGenerator, Awaitable, Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeVar

from aiohttp import web

from sharing_server.admin.views import records
from sharing_server.admin.views.periods import Period
from sharing_server.admin.views.reads import ReadsQuery, list_reads, reads_csv
from sharing_server.admin.views.records import TrailQuery, UsageQuery
from sharing_server.api.admin.record_routes import flush_usage, send_csv
from sharing_server.console.charts import usage_charts
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.errors import ConfigError

PeriodT = TypeVar("PeriodT", bound=Period)

pages = Pages(ConsoleRequest)

_MONTHS_OFFERED = 12


@pages.add("/usage")
async def usage(page_request: ConsoleRequest) -> web.StreamResponse:
    """Shows this month's usage, unless other days are asked for."""
    administration = page_request.administration

    async def content(query: UsageQuery) -> dict[str, Any]:
        return {
            "page": await records.list_usage(administration, query),
            "charts": await usage_charts(administration, query),
            "keys": query.by.split(","),
        }

    usual = _usual_month(page_request) | {"by": page_request["by"] or "recipient,table"}
    return await _show(
        page_request,
        "usage",
        UsageQuery,
        usual,
        content,
        lambda query: records.usage_csv(administration, query),
    )


@pages.add("/reads")
async def reads(page_request: ConsoleRequest) -> web.StreamResponse:
    administration = page_request.administration

    async def content(query: ReadsQuery) -> dict[str, Any]:
        return {"page": await list_reads(administration, query)}

    return await _show(
        page_request,
        "reads",
        ReadsQuery,
        _usual_month(page_request),
        content,
        lambda query: reads_csv(administration, query),
    )


@pages.add("/trail")
async def trail(page_request: ConsoleRequest) -> web.StreamResponse:
    database = page_request.administration.database

    async def content(query: TrailQuery) -> dict[str, Any]:
        return {"page": await records.list_trail(database, query)}

    return await _show(
        page_request, "trail", TrailQuery, {}, content, lambda q: records.trail_csv(database, q)
    )


async def _show(
    page_request: ConsoleRequest,
    name: str,
    model: type[PeriodT],
    usual: dict[str, str],
    content: Callable[[PeriodT], Awaitable[dict[str, Any]]],
    sheet: Callable[[PeriodT], AsyncGenerator[bytes, None]],
) -> web.StreamResponse:
    """Shows a page of records, or sends all as CSV. A filter that is wrong is marked."""
    form = page_request.form
    form.fields = {**page_request.request.query, **usual}
    try:
        query = page_request.query(model, **usual)
    except ConfigError as error:
        keys = ("since", "until", "search")
        form.faulty = next((key for key in keys if error.message.startswith(f"{key}:")), None)
        cause = error.message.partition(": ")[2] if form.faulty else error.message
        form.message = f"{cause[:1].upper()}{cause[1:]}."
        return page_request.render(name, 400, page=None, months=_last_months(), month="")
    if model is not TrailQuery:
        await flush_usage(page_request.request, query)
    if query.format == "csv":
        return await send_csv(page_request.request, query.file_name(name), _marked(sheet(query)))
    first, last = query.bounds
    form.fields |= {"since": str(first or ""), "until": str(last or "")}
    return page_request.render(
        name,
        months=_last_months(),
        month=_whole_month(first, last),
        **await content(query),
    )


def _usual_month(page_request: ConsoleRequest) -> dict[str, str]:
    """Gives this month, unless the URL has a period. A date that was cleared is an open end."""
    has_period = page_request["month"] or {"since", "until"} & page_request.request.query.keys()
    return {} if has_period else {"month": f"{datetime.now(UTC):%Y-%m}"}


def _whole_month(first: date | None, last: date | None) -> str:
    """Gives the month that a period is, if it is one."""
    if not (first and last and first.day == 1 and last < date.max):
        return ""
    is_whole = last.replace(day=1) == first and (last + timedelta(days=1)).day == 1
    return f"{first:%Y-%m}" if is_whole else ""


def _last_months() -> dict[str, str]:
    """Gives the months to choose from, the latest first, with their names."""
    today = datetime.now(UTC)
    last = 12 * today.year + today.month - 1
    firsts = (date(n // 12, n % 12 + 1, 1) for n in range(last, last - _MONTHS_OFFERED, -1))
    return {f"{first:%Y-%m}": f"{first:%b %Y}" for first in firsts}


async def _marked(text: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Puts a byte order mark before CSV, without which Excel does not take it for UTF-8."""
    yield codecs.BOM_UTF8 + await anext(text)
    async for chunk in text:
        yield chunk
