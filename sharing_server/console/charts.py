"""Usage by day, as the numbers that a bar chart is drawn from."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from sharing_server.admin.administration import Administration
from sharing_server.admin.views.records import UsageQuery, list_usage
from sharing_server.console.rendering import size_text

_FIGURES: dict[str, tuple[str, Callable[[int], str]]] = {
    "requests": ("Requests", "{:,}".format),
    "bytes": ("Handed out", size_text),
    "downloaded_bytes": ("Downloaded", size_text),
}
_USUAL_DAYS, _MOST_DAYS = 30, 366


@dataclass(frozen=True)
class Bar:
    """One day of a chart."""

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


async def usage_charts(administration: Administration, query: UsageQuery) -> list[Chart]:
    """Charts usage over the query's days, or else the last 30, and over the last year at most."""
    last = query.until or datetime.now(UTC).date()
    count = (last - query.since).days + 1 if query.since else _USUAL_DAYS
    first = date.fromordinal(max(1, last.toordinal() - max(1, min(count, _MOST_DAYS)) + 1))
    daily = {
        "since": first,
        "until": last,
        "by": "day",
        "page_token": "",
        "max_results": _MOST_DAYS,
    }
    used = {
        each.day: each
        for each in (await list_usage(administration, query.model_copy(update=daily))).items
    }
    days = [(first + timedelta(days=n)).isoformat() for n in range((last - first).days + 1)]
    charts = []
    for figure, (title, in_words) in _FIGURES.items():
        values = [getattr(used.get(day), figure, 0) for day in days]
        highest = max(values)
        bars = [
            Bar(day, in_words(value), round(max(2, 100 * value / highest), 1) if value else 0)
            for day, value in zip(days, values, strict=True)
        ]
        charts.append(Chart(title, in_words(sum(values)), in_words(highest), bars))
    return charts
