"""Reads a YAML file into a typed model, with errors that give file, line and fix."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from sharing_server.config.spelling import respelled
from sharing_server.config.yaml_text import KeyPath, parse_yaml
from sharing_server.errors import ConfigError

Document = dict[str, Any]
"""The keys of a section, with JSON's types."""
SectionT = TypeVar("SectionT", bound="Section")

_MOST_FAULTS = 20
# Left out, these allow everything. Left empty, they were more likely meant to be filled in.
_RESTRICTIONS = {
    "partitionFilter",
    "columns",
    "hideColumns",
    "columnsSince",
    "maskColumns",
    "window",
    "historyWindow",
    "rowFilter",
    "allowedIps",
    "shares",
    "allow",
    "requireClaims",
    "exclude",
}


@dataclass
class Origin:
    """What validators know about the file being read, and which other files it drew on."""

    folder: Path | None
    """The folder of the file, or None for values that came over HTTP.

    Those are only text, and refer to nothing here.
    """
    files: list[Path] = field(default_factory=list)
    with_secrets: bool = True
    """Whether secrets are read. Commands that need none may run where the server's are not."""


def problem(message: str, *at: str | int) -> PydanticCustomError:
    """Makes an error for a validator to raise. `at` leads from its section to the offending key."""
    return PydanticCustomError("problem", "{message}", {"message": message, "at": at})


class Section(BaseModel):
    """A YAML mapping with camelCase keys, none of them unknown."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if fault := cls.fault_of_key(key):
                raise problem(fault, key)
        for key in _RESTRICTIONS.intersection(data):
            if data[key] is None and (key != "shares" or "bearerToken" in data):
                is_sent = isinstance(info.context, Origin) and info.context.folder is None
                remedy = "PATCH it with null" if is_sent else "remove it"
                raise problem(f'"{key}" is empty; give it a value, or {remedy} to allow all', key)
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def fault_of_key(cls, key: str) -> str | None:
        """Says why a key is none of this section's, and which was meant."""
        known = _keys_of(cls)
        if key in known or key.startswith("x-"):  # "x-" keys are a place to hang YAML anchors.
            return None
        meant = respelled(key, known)
        fix = f'use "{meant}"' if meant else f"known: {', '.join(known) or 'none'}"
        return f'unknown key "{key}"; {fix}'

    @classmethod
    def from_values(cls, values: Mapping[str, Any], folder: Path | None) -> Self:
        """Builds a section from values that a command put together, or a request sent."""
        try:
            return cls.model_validate(values, context=Origin(folder))
        except ValidationError as error:
            places, messages = zip(*islice(_explain(error), _MOST_FAULTS), strict=True)
            raise ConfigError("\n".join(messages), at=places[0]) from None

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """Reads back what `as_values` gave of a file's section, whose paths are absolute."""
        return cls.from_values(values, Path("/"))

    def as_values(self, *without: str) -> Document:
        """Gives the keys that were set, as JSON's types. `from_values` reads them back."""
        return self.model_dump(
            mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude=set(without)
        )


@cache
def _keys_of(model: type[Section]) -> list[str]:
    return [to_camel(name) for name in model.model_fields]


def read_document(path: Path, model: type[SectionT], origin: Origin | None = None) -> SectionT:
    """Reads a YAML file into a model, or raises a ConfigError that says where it is wrong."""
    try:
        values, lines = parse_yaml(path.read_bytes(), path)
        return model.model_validate(values, context=origin or Origin(path.absolute().parent))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise ConfigError(
            "\n".join(f"{path}:{_line(lines, at)}: {message}" for at, message in _explain(error))
        ) from None
    except ConfigError:
        raise
    except Exception as error:  # Whatever a file holds, it must not end a running server.
        raise ConfigError(f"{path}: cannot be read: {error!r}") from error


def _explain(error: ValidationError) -> Iterator[tuple[KeyPath, str]]:
    for item in error.errors():
        place = item["loc"]
        key = next((part for part in reversed(place) if isinstance(part, str)), "the file")
        if item["type"] == "problem":
            yield (*place, *item["ctx"]["at"]), item["msg"]
        elif item["type"] == "missing":
            yield place, f'the key "{key}" is required'
        elif item["type"] in ("model_type", "dict_type"):
            yield place, f'{key}: expected "key: value" pairs'
        elif item["type"] == "tuple_type" and isinstance(item["input"], bool | float | None):
            yield place, f"{key}: expected a text in quotes, or a list"
        elif item["type"] == "tuple_type":
            yield place, f'{key}: expected a list, with "- " before each item'
        else:
            yield place, f"{key}: {item['msg'].removeprefix('Value error, ')}"


def _line(lines: dict[KeyPath, int], place: KeyPath) -> int:
    while place not in lines:
        place = place[:-1]
    return lines[place]
