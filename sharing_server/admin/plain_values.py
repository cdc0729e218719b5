"""The results of operations as JSON, with keys spelt as in the config."""

from dataclasses import is_dataclass
from functools import cache
from typing import Any

import orjson
from pydantic.alias_generators import to_camel

from sharing_server.admin.views.view import View

_key_for = cache(to_camel)


def plain(value: Any) -> Any:
    """Turns a result into values that orjson can write. Bytes are taken to be JSON already."""
    if isinstance(value, list):
        return [*map(plain, value)]
    if is_dataclass(value):
        keys = {_key_for(name): plain(each) for name, each in vars(value).items()}
        return keys.pop("settings") | keys if isinstance(value, View) else keys
    return orjson.Fragment(value) if isinstance(value, bytes) else value


def json_text(value: Any) -> str:
    return orjson.dumps(plain(value), option=orjson.OPT_INDENT_2).decode()
