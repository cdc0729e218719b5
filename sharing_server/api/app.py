"""Puts the routes together under the configured endpoint."""

from aiohttp import web

from sharing_server.api import file_routes, listing_routes, table_routes
from sharing_server.api.failures import add_request_id, explain_failures
from sharing_server.api.site import SITE, Site

_LARGEST_BODY_BYTES = 4 * 1024 * 1024


def create_app(site: Site) -> web.Application:
    app = web.Application(middlewares=[explain_failures], client_max_size=_LARGEST_BODY_BYTES)
    app[SITE] = site
    app.on_response_prepare.append(add_request_id)
    app.on_shutdown.append(_answer_waiters)
    for route in (*table_routes.routes, *listing_routes.routes, *file_routes.routes):
        assert isinstance(route, web.RouteDef)
        path = site.settings.endpoint + route.path
        app.add_routes([web.route(route.method, path, route.handler, **route.kwargs)])
    return app


async def _answer_waiters(app: web.Application) -> None:
    app[SITE].tables.wake_waiters()
