"""Puts the routes together under the configured endpoint."""

from aiohttp import web

from sharing_server.api import file_routes, listing_routes, oauth_routes, table_routes
from sharing_server.api.context import SERVICE, Service
from sharing_server.api.middleware import record
from sharing_server.api.probe_routes import metrics, probes


def create_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[record])
    app[SERVICE] = service
    app.on_shutdown.append(_answer_waiters)
    app.add_routes(probes)
    for module in (table_routes, listing_routes, file_routes, oauth_routes):
        for route in module.routes:
            assert isinstance(route, web.RouteDef)
            path = service.state.settings.endpoint + route.path
            app.add_routes([web.route(route.method, path, route.handler, **route.kwargs)])
    return app


def create_metrics_app(service: Service) -> web.Application:
    app = web.Application()
    app[SERVICE] = service
    app.add_routes([web.get("/metrics", metrics), *probes])
    return app


async def _answer_waiters(app: web.Application) -> None:
    app[SERVICE].state.tables.wake_waiters()
