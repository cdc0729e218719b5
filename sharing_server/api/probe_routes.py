"""Liveness, readiness and metrics. The first two need no credentials, and so tell nothing."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from sharing_server.admin.table_metrics import table_metrics
from sharing_server.api.context import SERVICE

probes = web.RouteTableDef()


@probes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


@probes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    """Says whether to send requests here. One broken table must not take every replica out."""
    administration = request.app[SERVICE].administration
    if administration and (administration.is_cut_off or not administration.is_loaded):
        return web.Response(text="waiting for the database\n", status=503)
    if administration and administration.database.is_full:  # Nobody could be revoked.
        return web.Response(text="the database's disk is full\n", status=503)
    if request.app[SERVICE].is_ready:
        return web.Response(text="ok\n")
    return web.Response(text="stopping\n", status=503)


async def metrics(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    assert service.metrics
    body = service.metrics.render() + await table_metrics(service.jobs)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
