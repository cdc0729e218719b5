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
from sharing_server.api.middleware import record
from sharing_server.api.probe_routes import metrics, probes
from sharing_server.api.routes import mount
from sharing_server.doors.s3.addresses import base_path


def create_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[record])
    app[SERVICE] = service
    app.on_shutdown.append(_answer_waiters)
    app.add_routes(probes)
    settings = service.state.settings
    for routes in (
        table_routes.routes,
        listing_routes.routes,
        file_routes.routes,
        oauth_routes.routes,
        rotation_routes.routes,
        export_routes.routes,
        iceberg_routes.routes,
        gateway_routes.routes,
    ):
        mount(app, settings.endpoint, routes.declared)
    for routes in (gateway_routes.iceberg_objects, gateway_routes.delta_objects):
        mount(app, base_path(settings.endpoint), routes.declared)
    for path in (bucket_paths := gateway_routes.bucket_paths(settings)):
        mount(app, path, gateway_routes.bucket.declared)
    if "/" not in bucket_paths:
        mount(app, "", gateway_routes.origin.declared)
    return app


def create_metrics_app(service: Service) -> web.Application:
    """Makes the app of the metrics port, which also answers the probes."""
    app = web.Application()
    app[SERVICE] = service
    app.add_routes([web.get("/metrics", metrics), *probes])
    return app


async def _answer_waiters(app: web.Application) -> None:
    app[SERVICE].state.tables.wake_waiters()
