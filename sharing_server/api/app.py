"""Puts the routes together under the configured endpoint."""

from aiohttp import web

from sharing_server.api import (
    export_routes,
    file_routes,
    gateway_routes,
    iceberg_routes,
    listing_routes,
    oauth_routes,
    rotation_routes,
    table_routes,
)
from sharing_server.api.context import SERVICE, Service
from sharing_server.api.doors import DELTA_SHARING, DOOR_OF_HANDLER, EXPORT, ICEBERG, S3
from sharing_server.api.middleware import record
from sharing_server.api.probe_routes import metrics, probes
from sharing_server.doors.s3.addresses import base_path


def create_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[record])
    app[SERVICE] = service
    app.on_shutdown.append(_answer_waiters)
    app.add_routes(probes)
    app[DOOR_OF_HANDLER] = {}
    endpoint = service.state.settings.endpoint
    for door, prefix, routes in (
        *(
            (DELTA_SHARING, endpoint, m.routes)
            for m in (table_routes, listing_routes, file_routes, oauth_routes, rotation_routes)
        ),
        (EXPORT, endpoint, export_routes.routes),
        (ICEBERG, endpoint, iceberg_routes.routes),
        (ICEBERG, base_path(endpoint), gateway_routes.iceberg_objects),
        (S3, endpoint, gateway_routes.routes),
        (S3, base_path(endpoint), gateway_routes.delta_objects),
        (S3, "", gateway_routes.bucket_routes(service.state.settings)),
    ):
        for route in routes:
            assert isinstance(route, web.RouteDef)
            app[DOOR_OF_HANDLER][route.handler] = door
            app.add_routes(
                [web.route(route.method, prefix + route.path, route.handler, **route.kwargs)]
            )
    return app


def create_metrics_app(service: Service) -> web.Application:
    app = web.Application()
    app[SERVICE] = service
    app.add_routes([web.get("/metrics", metrics), *probes])
    return app


async def _answer_waiters(app: web.Application) -> None:
    app[SERVICE].state.tables.wake_waiters()
