"""The kinds of value that settings hold: names, paths, locations, URLs and secrets."""

import os
import re
from collections.abc import Iterable
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    WithJsonSchema,
)

from sharing_server.config.document import Origin, problem

Network = IPv4Network | IPv6Network

STORE_KINDS = {
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),
    **dict.fromkeys(("abfs", "abfss", "wasb", "wasbs", "az"), "azure"),
    "gs": "gcs",
}
CATALOG = "catalog"
UNITY_SCHEMA, UNITY_TABLE = "catalog.schema", "catalog.schema.table"
UNREAD_SECRET = "not read" * 8
"""The placeholder for a secret that is kept elsewhere, in a command that needs none."""
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
PROPERTY = re.compile(r"\$\{recipient\.([\w-]+)\}")


def _origin(info: ValidationInfo) -> Origin:
    assert isinstance(info.context, Origin)
    return info.context


def _share_name(name: str) -> str:
    if not 0 < len(name) <= 255 or re.search(r"[\x00-\x20/\x7f]", name):
        raise ValueError(f"{name!r} must be 1 to 255 characters, without spaces or slashes")
    return name


def _name(name: str) -> str:
    if "." in name:
        raise ValueError(f"{name!r} must not contain a period")
    return _share_name(name)


def is_url(text: str) -> bool:
    """Whether text is a URL. Taken for a path, s3://lake would become a folder named `s3:`."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", text))


def local_path(path: Path | str, info: ValidationInfo) -> Path:
    """Gives a path as an absolute one, starting from the folder of the file that is being read."""
    if re.search(r"[\x00\ud800-\udbff]", str(path)):
        raise ValueError(f"{str(path)!r} is not a path")
    if is_url(str(path)):
        raise ValueError(f"{str(path)!r} is a URL of a kind that cannot be used here")
    if folder := _origin(info).folder:
        path = folder / os.path.expanduser(path)
    elif not os.path.isabs(path):
        raise ValueError(f"{str(path)!r} must be an absolute path, or a URL like s3://bucket/table")
    return Path(os.path.normpath(path))


def _location(text: str, info: ValidationInfo) -> str:
    """Gives a URL, or an absolute path for what is on this machine."""
    text = text.strip()
    if not text:
        raise ValueError("must not be empty")
    if text.startswith("file:"):
        text = decoded_uri(text)
    scheme, separator, rest = text.partition("://")
    if not separator:
        return str(local_path(text, info))
    if scheme.lower() not in STORE_KINDS or not rest.partition("/")[0]:
        raise ValueError(f"{text!r} is neither a folder nor a URL like s3://bucket/table")
    return text


def _location_or_catalog(least_parts: int, *shapes: str) -> AfterValidator:
    """Makes a validator for a location, or for a name in a catalog that has so many parts."""

    def check(text: str, info: ValidationInfo) -> str:
        scheme, _, rest = text.strip().rstrip("/").partition("://")
        if scheme.lower() != CATALOG or "://" not in text:
            return _location(text, info)
        if not re.fullmatch(rf"[^/]+/[^./]+(\.[^./]+){{{least_parts - 1},}}", rest):
            examples = " or ".join(f"{CATALOG}://NAME/{shape}" for shape in shapes)
            raise ValueError(f"{text!r} must be like {examples}")
        return f"{CATALOG}://{rest}"

    return AfterValidator(check)


def decoded_uri(uri: str) -> str:
    """Gives a URI without its percent-encoding, and as a plain path if it names a local file."""
    return unquote(re.sub(r"^file:(//(localhost)?)?", "", uri))


def property_named_by(text: str) -> str | None:
    """Gives NAME if the whole text is ${recipient.NAME}, and else None."""
    found = PROPERTY.fullmatch(text)
    return found[1] if found else None


def catalog_named_by(location: str) -> str | None:
    """Gives NAME if a location is under catalog://NAME, and else None."""
    return location.split("/")[2] if location.startswith(f"{CATALOG}://") else None


def _allowed_location(text: str, info: ValidationInfo) -> str:
    """Validates a location, a whole catalog server, or a catalog or schema of one."""
    name = text.strip().rstrip("/")
    is_in_catalog = re.fullmatch(rf"{CATALOG}://[^/]+(/[^./]+(\.[^./]+)*)?", name)
    return name if is_in_catalog else _location(text, info)


def _web_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!#-\[\]-~]+", text):
        raise ValueError(f"{text!r} must be a URL like https://share.example.com")
    if not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError(f"{text!r} must have a host, and nothing after its path")
    return text.rstrip("/")


def secret_text(text: Any, info: ValidationInfo) -> Any:
    """Gives a secret as it is written, or from where `${env:NAME}` or `${file:PATH}` says."""
    if not isinstance(text, str) or _origin(info).folder is None:
        return text
    if reference := re.fullmatch(r"\$\{(env|file):(.+)\}", text.strip()):
        source, name = reference.groups()
        if not _origin(info).with_secrets:
            return UNREAD_SECRET
        text = _from_environment(name) if source == "env" else _from_file(name, info)
    elif text.lstrip().startswith("${"):
        raise ValueError("write a reference as ${env:NAME} or ${file:PATH}")
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


def _from_environment(name: str) -> str:
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set")
    return os.environ[name]


def _from_file(name: str, info: ValidationInfo) -> str:
    path = _watched_path(Path(name), info)
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{path} must be saved as UTF-8") from None


def _watched_path(path: Path, info: ValidationInfo) -> Path:
    files = _origin(info).files
    path = local_path(path, info)
    files.append(path)
    return path


def _output(text: str, info: ValidationInfo) -> str:
    return text if text == "-" else str(local_path(text, info))


def _network(text: Any) -> Network:
    return ip_network(str(text).strip())


def parse_duration(text: object) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhdw])", str(text).strip().lower())):
        raise ValueError(f"{text!r} is not a length of time like 90d, 12h or 30m")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def duration_text(length: timedelta) -> str:
    """Writes a length of time in days, or in the largest smaller unit that divides it."""
    units = ((unit, timedelta(**{_UNITS[unit]: 1})) for unit in "dhms")
    return next(f"{length // one}{unit}" for unit, one in units if not length % one)


def format_version(known: int) -> AfterValidator:
    """Makes a validator that refuses any version of a format but the known one."""

    def check(version: int) -> int:
        if version != known:
            raise ValueError(f"this release reads version {known}, not {version}")
        return version

    return AfterValidator(check)


def require_distinct(names: Iterable[str], key: str) -> None:
    """Refuses names that differ only in case, since clients match them in any case."""
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name.lower() in seen:
            raise problem(f'"{name}" is in {key} twice (case does not count)', key, index)
        seen.add(name.lower())


OneOrMany = BeforeValidator(lambda value: [value] if type(value) in (str, int) else value)

ShareName = Annotated[str, AfterValidator(_share_name)]
Name = Annotated[str, AfterValidator(_name)]
LocalPath = Annotated[Path, AfterValidator(local_path)]
StoreText = Annotated[str, AfterValidator(_location)]
TableText = Annotated[str, _location_or_catalog(2, UNITY_TABLE, "namespace.table")]
SearchText = Annotated[str, _location_or_catalog(1, UNITY_SCHEMA, "namespace")]
AllowedText = Annotated[str, AfterValidator(_allowed_location)]
WebUrl = Annotated[str, AfterValidator(_web_url)]
Secret = Annotated[SecretStr, BeforeValidator(secret_text)]
WatchedPath = Annotated[Path, AfterValidator(_watched_path)]
PathOrStdout = Annotated[str, AfterValidator(_output)]
Texts = Annotated[tuple[str, ...], OneOrMany]
Values = Annotated[
    Texts,
    PlainSerializer(lambda texts: texts[0] if len(texts) == 1 else list(texts)),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]
"""Texts that are usually one, and are then written without a list."""
Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(duration_text),
    WithJsonSchema({"type": "string", "pattern": "^[0-9]{1,5}[smhdw]$", "examples": ["30d"]}),
]
_NetworkText = Annotated[
    Network,
    PlainValidator(_network),
    PlainSerializer(str, str),
    WithJsonSchema({"type": "string", "examples": ["203.0.113.0/24"]}),
]
Networks = Annotated[tuple[_NetworkText, ...], OneOrMany]
