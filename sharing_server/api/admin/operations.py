"""Turns a typed function into a route. Its signature both validates and documents it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

import orjson
from aiohttp import web

from sharing_server.access.admins import Admin
from sharing_server.access.authenticator import bearer_token
from sharing_server.admin.plain_values import plain
from sharing_server.admin.views.view import View
from sharing_server.api.admin.calls import Call, DryRun, NotStored, Report, WriteQuery
from sharing_server.api.bodies import has_large_body, keys_of
from sharing_server.api.context import event_of, state_of
from sharing_server.config.document import Section
from sharing_server.errors import InvalidRequest

Function = Callable[..., Awaitable[Any]]

ROOT = "/api/v1"


@dataclass(frozen=True)
class Operation:
    """A route whose function takes a `Call`, the names in its path, and a `query` or a `body`.

    A body that is annotated `Annotated[Document, SomeView]` is passed on as it came, for an edit
    to validate with that view's model.
    """

    method: str
    path: str
    function: Function
    is_for_viewers: bool
    may_create: bool
    """Whether it can answer 201."""
    is_conditional: bool
    """Whether it heeds If-Match and If-None-Match."""

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @property
    def edited_view(self) -> type[View] | None:
        body = self.types.get("body")
        return get_args(body)[1] if get_origin(body) else None

    @property
    def route(self) -> web.RouteDef:
        return web.route(self.method, ROOT + re.sub(r"\}", ":[^/]+}", self.path), self._handle)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        call = Call(request, await _admin_of(request))
        query = _single_values(request)
        if not self.is_for_viewers:
            call.admin.require_admin_role()
            call.how, query = WriteQuery.from_values(query, None), {}
        arguments: dict[str, Any] = dict(request.match_info)
        for name, values in (("query", query), ("body", await keys_of(request))):
            if name not in self.types:
                Section.from_values(values, None)  # Refuses any key.
            elif name == "body" and self.edited_view:
                arguments[name], call.is_large = values, has_large_body(request)
            else:
                arguments[name] = self.types[name].from_values(values, None)
        if self.method in ("GET", "POST", "PATCH"):
            await call.administration.current_state()

        try:
            result = await self.function(call, **arguments)
        except NotStored:
            outcome = call.outcome
            assert outcome
            dry_run = DryRun(outcome.consequences, call.warnings, outcome.needs_widen)
            return web.json_response(body=orjson.dumps(plain(dry_run)))
        if isinstance(result, web.StreamResponse):
            return result
        if result is None:
            return web.Response(status=204)
        body = plain(result)
        if call.outcome:
            body |= plain(Report(call.outcome.consequences, call.warnings))
        headers = {"ETag": result.etag} if isinstance(result, View) else None
        return web.json_response(body=orjson.dumps(body), status=call.status, headers=headers)


class Operations(list[Operation]):
    """The operations of one module."""

    def add(
        self,
        method: str,
        path: str,
        *,
        reads: bool = False,
        creates: bool = False,
        conditional: bool = False,
    ) -> Callable[[Function], Function]:
        """Declares an operation of the admin API.

        Viewers may use a GET, and another method only if it `reads` and no more.
        """

        def register(function: Function) -> Function:
            is_for_viewers = reads or method == "GET"
            self.append(Operation(method, path, function, is_for_viewers, creates, conditional))
            return function

        return register


async def _admin_of(request: web.Request) -> Admin:
    token = bearer_token(request.headers.get("Authorization", ""))
    admin = await state_of(request).admins.authenticate(token)
    event_of(request).is_admitted = True
    return admin


def _single_values(request: web.Request) -> dict[str, str]:
    for key in request.query:
        if len(request.query.getall(key)) > 1:
            raise InvalidRequest(f"{key} is given twice; give it once.")
    return dict(request.query)
