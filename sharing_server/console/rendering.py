"""Renders templates, and serves the stylesheet and the script. Nothing comes from elsewhere.

All pages of a site lie in one folder and link to each other relatively, so that they work under
any path prefix.
"""

import json
import mimetypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlencode

import orjson
from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from sharing_server import threads
from sharing_server.admin.plain_values import json_text
from sharing_server.config.values import duration_text, parse_duration
from sharing_server.turns import turn

P = ParamSpec("P")
T = TypeVar("T")

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

FRAMED_POLICY = HEADERS["Content-Security-Policy"].replace("ancestors 'none'", "ancestors 'self'")
"""The policy of a download's refusal, which the script reads from a frame."""

_ASSETS = {path.name: path for path in Path(__file__).with_name("assets").iterdir()}
_LONGEST_CELL = 300
_PIECES_PER_TURN = 500


class UnrenderedPage(web.Response):
    """A response that has its template and context, and gets its body from `render`."""

    def __init__(self, template: str, status: int, context: dict[str, Any]) -> None:
        super().__init__(status=status, content_type="text/html", charset="utf-8", headers=HEADERS)
        self._template, self._context = template, context

    async def render(self) -> None:
        self.body = await threads.PAGES.run(self._html)

    def _html(self) -> bytes:
        template = _environment().get_template(f"{self._template}.html")
        pieces, texts = template.generate(self._context), list[str]()
        while True:
            with turn():
                if not (some := [*islice(pieces, _PIECES_PER_TURN)]):
                    # A folder's name need not be UTF-8.
                    return "".join(texts).encode(errors="replace")
                texts.append("".join(some))


async def off_the_loop(function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """Calls a function that prepares a page, on a thread, as its cost grows with what is shown."""

    def in_one_turn() -> T:
        with turn():
            return function(*arguments, **options)

    return await threads.PAGES.run(in_one_turn)


async def asset(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _ASSETS:
        raise web.HTTPNotFound
    headers = HEADERS | {"Cache-Control": "max-age=86400"}
    return web.Response(
        body=_content(name), content_type=mimetypes.guess_type(name)[0], headers=headers
    )


def link(page: str, /, **query: object) -> str:
    """Makes a relative URL, without the parameters that have no value."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return (page or "./") + (f"?{urlencode(given, errors='replace')}" if given else "")


def cells_of(sample: Sequence[bytes]) -> list[dict[str, str | None]]:
    """Turns rows of JSON into the texts of cells. No number is rounded, and a long value is cut."""

    def text(value: object) -> str | None:
        if value is None:
            return None
        whole = value if isinstance(value, str) else orjson.dumps(value).decode()
        return whole if len(whole) <= _LONGEST_CELL else f"{whole[:_LONGEST_CELL]}…"

    rows = (
        json.loads(line, parse_float=orjson.Fragment, parse_int=orjson.Fragment) for line in sample
    )
    return [{name: text(value) for name, value in row.items()} for row in rows]


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} PB"


def _count_text(count: int, noun: str = "") -> str:
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}" if noun else f"{count:,}"


def _length_text(length: str) -> str:
    text = duration_text(parse_duration(length))
    return _count_text(
        int(text[:-1]), {"d": "day", "h": "hour", "m": "minute", "s": "second"}[text[-1]]
    )


def distance_text(moment: str) -> str:
    seconds = (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()
    for unit, length, least in (("day", 86_400, 2), ("hour", 3600, 2), ("minute", 60, 1)):
        if abs(seconds) >= least * length:
            amount = _count_text(round(abs(seconds) / length), unit)
            return f"in {amount}" if seconds > 0 else f"{amount} ago"
    return "in under a minute" if seconds > 0 else "just now"


def _field_label(field: str) -> str:
    """Gives a field's name for a reader, also where it holds a column's in hex."""
    kind, _, rest = field.partition("-")
    with suppress(ValueError):
        return f"{kind} {'' if rest.isdecimal() else bytes.fromhex(rest).decode()}".strip()
    return kind


@cache
def _content(name: str) -> bytes:
    return _ASSETS[name].read_bytes()


@cache
def _asset_link(name: str) -> str:
    return link(f"assets/{name}", v=sha256(_content(name)).hexdigest()[:8])


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(link=link, asset=_asset_link)
    environment.filters.update(
        size=size_text,
        amount=_count_text,
        distance=distance_text,
        length_in_words=_length_text,
        json=json_text,
        cells=cells_of,
        field_label=_field_label,
    )
    return environment
