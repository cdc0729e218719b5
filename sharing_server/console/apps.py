"""Adds the pages to the apps of the two ports."""

from aiohttp import web

from sharing_server.api.context import SERVICE
from sharing_server.api.routes import mount
from sharing_server.console.portal import account, invitation, tables
from sharing_server.console.portal import push as portal_push
from sharing_server.console.portal.page_request import PORTAL_ROUTE, logo
from sharing_server.console.provider import (
    jobs,
    overview,
    policies,
    push,
    recipients,
    records,
    secrets,
    shares,
    sign_in,
    view_editor,
)
from sharing_server.console.provider import tables as provider_tables
from sharing_server.console.rendering import asset

CONSOLE_ROUTES = [
    route
    for module in (
        sign_in,
        overview,
        shares,
        provider_tables,
        policies,
        view_editor,
        recipients,
        secrets,
        push,
        jobs,
        records,
    )
    for route in module.pages.routes
]
PORTAL_ROUTES = [
    route for module in (invitation, account, tables, portal_push) for route in module.pages.routes
]


def add_console(app: web.Application) -> web.Application:
    app.router.add_get("/assets/{name}", asset)
    mount(app, "", CONSOLE_ROUTES)
    return app


def add_portal(app: web.Application) -> web.Application:
    endpoint = app[SERVICE].state.settings.endpoint
    app.router.add_get(f"{endpoint}{PORTAL_ROUTE}/assets/{{name}}", asset)
    app.router.add_get(f"{endpoint}{PORTAL_ROUTE}/logo", logo)
    mount(app, endpoint, PORTAL_ROUTES)
    return app
