"""Describes what a program can depend on: commands, config keys, routes and Python names."""

import inspect
from pkgutil import resolve_name
from typing import get_args

import click
from pydantic import BaseModel

import sharing_server.errors

_PUBLIC = (
    "cli.main:main",
    "config.files:ConfigFiles.open",
    "config.settings:Settings.from_values",
    "state:ServerState.build",
    "tokens.keyring:Keyring",
    "tokens.keyring:Keyring.from_settings",
    "api.app:create_app",
    "api.context:Service",
    "telemetry.audit:AuditLog.from_settings",
    "admin.recipients:add_recipient",
    "admin.recipients:rotate_secret",
    "admin.recipients:grant_shares",
    "admin.recipients:ungrant_shares",
    "admin.recipients:remove_recipient",
    "admin.credentials:Credential",
    "access.recipient_store:RecipientStore",
    "tokens.secrets:new_secret",
    "follow:changes",
    "follow:Batch",
)


def commands(command, path="sharing-server"):
    """Each command's arguments and flags."""
    found = {path: {name: _option(each) for each in command.params for name in each.opts}}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{path} {name}")
    return found


def _option(option):
    default = option.default if isinstance(option.default, str | int | float) else None
    return {
        "required": option.required,
        "takesValue": not (isinstance(option, click.Option) and option.is_flag),
        "repeats": option.multiple or option.nargs == -1,
        "default": default or None,
    }


def keys(model, prefix=""):
    """Each key by its dotted path, with its default."""
    found = {}
    for field in model.model_fields.values():
        default = field.get_default(call_default_factory=True)
        is_section = isinstance(default, BaseModel)
        text = "required" if field.is_required() else "a section" if is_section else str(default)
        found[prefix + field.alias] = text
        for section in _sections(field.annotation):
            found |= keys(section, f"{prefix}{field.alias}.")
    return found


def _sections(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for part in get_args(annotation) for section in _sections(part)]


def routes(*apps):
    return sorted({f"{r.method} {r.resource.canonical}" for a in apps for r in a.router.routes()})


def python_names():
    """The arguments of each function, class and method that docs/python.md makes public."""
    errors = [
        f"errors:{name}"
        for name, each in vars(sharing_server.errors).items()
        if inspect.isclass(each) and issubclass(each, Exception)
    ]
    return {name: arguments(resolve_name(f"sharing_server.{name}")) for name in (*_PUBLIC, *errors)}


def arguments(value):
    """Such as `a b= *c *,d=`, in which `=` marks a default and `*,` a keyword. None if no call."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseModel)):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # A built-in's.
        return None
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "*,"}
    return " ".join(
        f"{marks.get(each.kind.name, '')}{each.name}{'' if each.default is each.empty else '='}"
        for each in parameters
    )


def describe(folder):
    from sharing_server.api.admin.app import create_admin_app
    from sharing_server.api.app import create_app, create_metrics_app
    from sharing_server.api.context import Service
    from sharing_server.cli.main import commands as group
    from sharing_server.config.recipients import RecipientSettings
    from sharing_server.config.settings import Settings
    from sharing_server.config.storage import OPTIONS
    from sharing_server.state import ServerState
    from sharing_server.telemetry.audit import AuditLog
    from sharing_server.tokens.keyring import Keyring

    settings = Settings.from_values({"version": 1}, folder)
    service = Service(
        ServerState.build(settings, {}, Keyring(["k"])), AuditLog.from_settings(settings)
    )
    options = {f"storage.options.{key}": "None" for names in OPTIONS.values() for key in names}
    return {
        "commands": commands(group),
        "config": keys(Settings) | options,
        "recipient": keys(RecipientSettings),
        "routes": routes(create_app(service), create_metrics_app(service)),
        "adminRoutes": routes(create_admin_app(service)),
        "python": python_names(),
    }
