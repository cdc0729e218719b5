"""Describes what a program can depend on: commands, config keys, routes and Python names."""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_args

import click
from pydantic import BaseModel

import sharing_server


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
    """The arguments of each function, class and method whose name has no leading underscore."""
    found = {}
    for each in pkgutil.walk_packages(
        [str(Path(sharing_server.__file__).parent)], "sharing_server."
    ):
        if "._" in each.name or ".compat" in each.name:
            continue
        for name, value in vars(import_module(each.name)).items():
            is_own = getattr(value, "__module__", None) == each.name
            if name.startswith("_") or not (is_own and callable(value)):
                continue
            found[f"{each.name}:{name}"] = arguments(value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith(("_", "model_")):
                    found[f"{each.name}:{name}.{member}"] = arguments(getattr(value, member))
    return found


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
    """All but the Python names, which are looked up one by one since some have moved."""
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
    }
