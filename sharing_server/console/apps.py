"""Adds the pages to the apps of the two ports."""

from aiohttp import web


def add_console(app: web.Application) -> web.Application:
    return app


def add_portal(app: web.Application) -> web.Application:
    return app
