"""Declares the routes of the public port: each with its door, admission, limit and audit action."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from sharing_server.api.context import state_of

Caller = TypeVar("Caller")
Answer = Callable[[web.Request, Caller], Awaitable[web.StreamResponse]]
"""A route's own work, for the caller that was admitted."""
ErrorFormat = Literal["delta-sharing", "iceberg", "s3"]

DELTA_SHARING, ICEBERG, S3, EXPORT, PORTAL = "delta-sharing", "iceberg", "s3", "export", "portal"


@dataclass(frozen=True)
class Route:
    """One path with its methods, and all that the middleware must know of it."""

    methods: tuple[str, ...]
    path: str
    handler: Handler
    action: str
    """What the audit log and the metrics call its requests. Users rely on it."""
    door: str
    errors: ErrorFormat = "delta-sharing"


class Routes:
    """The routes of one module, which belong to one door."""

    def __init__(self, door: str, errors: ErrorFormat = "delta-sharing") -> None:
        self.declared: list[Route] = []
        self._door, self._errors = door, errors

    def add(
        self,
        methods: str,
        path: str,
        *,
        action: str,
        admit: Callable[[web.Request], Awaitable[Caller]],
        limit: Callable[[web.Request, Caller], AbstractAsyncContextManager[object]] | None = None,
    ) -> Callable[[Answer[Caller]], Answer[Caller]]:
        """Declares a route. `methods` are separated by spaces.

        `admit` finds the caller, or refuses it. `limit` takes a place among the caller's requests,
        and keeps it to the reply's last byte.
        """

        def declare(answer: Answer[Caller]) -> Answer[Caller]:
            async def handle(request: web.Request) -> web.StreamResponse:
                state, caller = state_of(request), await admit(request)
                if limit is None:
                    return await answer(request, caller)
                async with limit(request, caller):
                    if state_of(request) is not state:  # Access may have ended while it queued.
                        caller = await admit(request)
                    return await answer(request, caller)

            route = Route(tuple(methods.split()), path, handle, action, self._door, self._errors)
            self.declared.append(route)
            return answer

        return declare


_DECLARED = web.AppKey("declared routes", dict[object, Route])


def mount(app: web.Application, prefix: str, routes: Iterable[Route]) -> None:
    """Adds some routes to an app, under a path."""
    declared = app.setdefault(_DECLARED, {})
    for route in routes:
        for method in route.methods:
            declared[app.router.add_route(method, prefix + route.path, route.handler)] = route


def route_of(request: web.Request) -> Route | None:
    """Gives the declared route that a request matched.

    There is none for a probe, a page's asset, and a path or method that does not exist.
    """
    return request.app.get(_DECLARED, {}).get(request.match_info.route)
