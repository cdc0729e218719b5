"""The OpenAPI document, made from the operations' signatures and the models that validate."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from inspect import getdoc
from types import NoneType
from typing import Any, get_args

from aiohttp import web
from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from sharing_server.admin.views.view import View, read_only_keys
from sharing_server.api.admin.calls import DryRun, Report, WriteQuery
from sharing_server.api.admin.operations import ROOT, Operation
from sharing_server.config.document import Document

_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["errorCode", "message", "requestId"],
    "properties": {
        "errorCode": _TEXT,
        "message": _TEXT,
        "requestId": _TEXT,
        "consequences": {"type": "array", "items": {"$ref": "#/components/schemas/Consequence"}},
    },
}
_FAILURES = {
    400: "The request is not valid. The message names the key at fault.",
    401: "The token is missing or not valid.",
    403: "This takes the role admin, or the recipient may not have the table.",
    404: "There is no such object.",
    409: "It would lift a restriction unnamed, a file defines the object, or it has a clash.",
    412: "If-Match or If-None-Match does not hold.",
    413: "The body is over the limit.",
    429: "Too many requests without a valid token.",
    503: "The database or a store is not available.",
}
_SET_BY_THE_SERVER = ("tokens", "webhooks", "destinations", "secret")


def openapi_document(operations: Sequence[Operation]) -> Document:
    schemas = _Schemas()
    paths: dict[str, Document] = {}
    for operation in operations:
        described = paths.setdefault(ROOT + operation.path, {})
        described[operation.method.lower()] = _describe(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "sharing-server admin API", "version": version("sharing-server")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas.named | {"Error": _ERROR},
            "responses": {
                str(status): {"description": text, "content": _json(_reference("Error"))}
                for status, text in _FAILURES.items()
            },
        },
    }


class _Schemas:
    """Collects the schemas that others refer to."""

    def __init__(self) -> None:
        self.named: dict[str, Document] = {}

    def of(self, type: Any) -> Document:
        """Gives a type's JSON schema, and collects those that it refers to."""
        # Within a list, plain dataclasses take on the config too.
        config = ConfigDict(alias_generator=to_camel, use_attribute_docstrings=True)
        schema = TypeAdapter(list[type], config=config).json_schema(
            ref_template=_reference("{model}")["$ref"]
        )
        self.named = schema.get("$defs", {}) | self.named
        for view in View.__subclasses__():
            if "settings" in self.named.get(view.__name__, {}).get("properties", ()):
                self._flatten(view)
        item: Document = schema["items"]
        return item

    def keys_of(self, model: type) -> Document:
        """Gives a model's own schema, where `of` gives a reference to it."""
        name = self.of(model)["$ref"].rpartition("/")[2]
        return self.named[name]

    def body_of(self, view: type[View]) -> Document:
        """Gives the schema of a request's body that writes an object.

        The path gives the name, and the server the version.
        """
        keys = self.keys_of(view.model)
        hidden = {*_SET_BY_THE_SERVER, *read_only_keys(view), "name", "version"}
        return keys | {
            "properties": {k: v for k, v in keys["properties"].items() if k not in hidden},
            "required": [key for key in keys.get("required", ()) if key not in hidden],
        }

    def _flatten(self, view: type[View]) -> None:
        schema = self.named[view.__name__]
        del schema["properties"]["settings"]
        schema["required"].remove("settings")
        schema["properties"] = self.body_of(view)["properties"] | schema["properties"]


def _describe(operation: Operation, schemas: _Schemas) -> Document:
    types, view = operation.types, operation.edited_view
    parameters: list[Document] = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"\{(\w+)\}", operation.path)
    ]
    query = types.get("query") if operation.is_for_viewers else WriteQuery
    if query:
        keys = schemas.keys_of(query)
        parameters += [
            {
                "name": name,
                "in": "query",
                "required": name in keys.get("required", ()),
                "schema": each,
            }
            for name, each in keys["properties"].items()
        ]
    if operation.is_conditional:
        for header in ("If-Match", "If-None-Match"):
            parameters.append({"name": header, "in": "header", "schema": _TEXT})
    described = {
        "operationId": to_camel(operation.function.__name__),
        "summary": getdoc(operation.function),
        "parameters": parameters,
        "responses": _successes(operation, schemas)
        | {str(status): {"$ref": f"#/components/responses/{status}"} for status in _FAILURES},
    }
    if "body" in types:
        body = schemas.body_of(view) if view else schemas.of(types["body"])
        described["requestBody"] = {"content": _json(body)}
    if operation.method == "PATCH":
        patch = {"type": "object", "description": "A JSON merge patch of the keys that PUT takes."}
        described["requestBody"] = {"content": _json(patch)}
    return described


def _successes(operation: Operation, schemas: _Schemas) -> Document:
    reply = operation.types["return"]
    dry_run = {"description": "What it would do.", "content": _json(schemas.of(DryRun))}
    if reply is NoneType:
        return {"200": dry_run, "204": {"description": "Done."}}
    has_csv = web.StreamResponse in get_args(reply)
    schema = schemas.of(get_args(reply)[0] if has_csv else reply)
    if not operation.is_for_viewers:
        schema = {"anyOf": [{"allOf": [schema, schemas.of(Report)]}, schemas.of(DryRun)]}
    content = _json(schema)
    success = {"description": "Done.", "content": content | ({"text/csv": {}} if has_csv else {})}
    if isinstance(reply, type) and issubclass(reply, View):
        success["headers"] = {"ETag": {"schema": _TEXT}}
    made = {"201": success | {"description": "Made."}} if operation.may_create else {}
    return {"200": success} | made


def _json(schema: Document) -> Document:
    return {"application/json": {"schema": schema}}


def _reference(name: str) -> Document:
    return {"$ref": f"#/components/schemas/{name}"}
