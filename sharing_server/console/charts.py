"""Usage by day, as the numbers that a bar chart is drawn from."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial

from sharing_server.admin.administration import Administration
from sharing_server.admin.views.records import Usage, UsageQuery, list_usage
from sharing_server.console.rendering import size_text

_FIGURES: dict[str, tuple[str, Callable[[int], str]]] = {
    "data_bytes": ("Data", size_text),
    "requests": ("Requests", "{:,}".format),
    "errors": ("Errors", "{:,}".format),
}
_USUAL_DAYS, _MOST_BARS = 30, 366


@dataclass(frozen=True)
class Bar:
    """One day of a chart, or in a long period the first of several."""

    day: str
    text: str
    height: float
    """The bar's height, from 0 to 100."""


@dataclass(frozen=True)
class Chart:
    """One figure over some days."""

    title: str
    total: str
    highest: str
    bars: list[Bar]


def of_last_days(query: UsageQuery) -> UsageQuery:
    today = datetime.now(UTC).date()
    return query.between(today - timedelta(days=_USUAL_DAYS - 1), today)


async def usage_charts(administration: Administration, query: UsageQuery) -> list[Chart]:
    """Charts all the usage that a query takes in. An open end is as far as there is any."""
    daily = query.model_copy(update={"by": "day", "page_token": ""})
    pages = daily.all_pages(partial(list_usage, administration))
    used = {date.fromisoformat(str(each.day)): each async for page in pages for each in page}
    since, until = query.bounds
    last = until or max([*used, datetime.now(UTC).date(), since or date.min])
    first = min(since or min(used, default=last), last)
    days = (last - first).days + 1
    step = -(-days // _MOST_BARS)
    by_bar: dict[date, list[Usage]] = {first + timedelta(days=n): [] for n in range(0, days, step)}
    for day, usage in used.items():
        by_bar[day - timedelta(days=(day - first).days % step)].append(usage)
    charts = []
    for figure, (title, in_words) in _FIGURES.items():
        values = [sum(getattr(each, figure) for each in some) for some in by_bar.values()]
        highest = max(values)
        bars = [
            Bar(str(day), in_words(value), round(max(2, 100 * value / highest), 1) if value else 0)
            for day, value in zip(by_bar, values, strict=True)
        ]
        charts.append(Chart(title, in_words(sum(values)), in_words(highest), bars))
    return charts
