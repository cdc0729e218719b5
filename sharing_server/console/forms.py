"""What was typed into a form, and what was wrong with it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from email.parser import BytesParser
from email.policy import HTTP
from typing import Any
from urllib.parse import parse_qsl, urlencode

from aiohttp import web

from sharing_server.api.bodies import body_of
from sharing_server.config.document import Document
from sharing_server.console.rendering import off_the_loop
from sharing_server.errors import ConfigError, MalformedRequest, SharingError

_MOST_FIELDS = 20_000
_MOST_MULTIPART_LINE_ENDS = 20_000

FormFields = dict[str, str]


@dataclass
class Form:
    """The values of a form's fields. One that it does not have is empty."""

    fields: FormFields = field(default_factory=dict)
    upload: bytes = b""
    upload_name: str = ""
    message: str | None = None
    faulty: str | None = None
    """The field that the message is about."""

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def ticked(self, prefix: str) -> list[str]:
        """Gives the values of a group of checkboxes, whose names have a prefix."""
        return [value for name, value in self.fields.items() if name.startswith(prefix) and value]

    @property
    def shown(self) -> FormFields:
        """The values that the fields had before they were edited."""
        return _fields_in(self["shown"].encode())

    def start_from(self, current: FormFields, *, keeps_others: bool = False) -> None:
        """Takes the present value for each field that has not been edited since it was shown.

        So whoever saves after another admin overwrites only what both have changed. With
        `keeps_others`, it also remembers the fields whose present values cannot be told just now.
        """
        current = {name: as_typed(text) for name, text in current.items()}
        shown = self.shown
        for name, text in current.items():
            if name not in self.fields or self.fields[name] == shown.get(name):
                self.fields[name] = text
        kept = shown if keeps_others else {}
        self.fields["shown"] = urlencode(kept | current, errors="replace")

    def refuse(self, error: SharingError, aliases: Mapping[str, str] | None = None) -> None:
        """Puts an error on the form, and marks the field that it is about.

        `aliases` has the field for each key of the config that has none of its own name.
        """
        names = {name: name for name in self.fields} | dict(aliases or {})
        place = error.place if isinstance(error, ConfigError) else ()
        words = (word.strip('":;,') for word in (error.detail or error.message).split()[:2])
        self.faulty = next((names[key] for key in map(str, (*place, *words)) if key in names), None)
        self.message = str(error)


async def read_form(request: web.Request, largest: int) -> Form:
    """Reads a posted form in memory, as an uploaded profile's secret must not reach a disk."""
    body = await body_of(request, largest)
    if request.content_type == "multipart/form-data":
        return await off_the_loop(_multipart_form, request.headers["Content-Type"], body)
    return Form(await off_the_loop(_fields_in, body))


def _multipart_form(content_type: str, body: bytes) -> Form:
    if body.count(b"\n") + body.count(b"\r") > _MOST_MULTIPART_LINE_ENDS:
        raise MalformedRequest("That upload has too many lines.")
    head = f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace")
    try:
        parts = {
            str(part.get_param("name", header="Content-Disposition")): (
                content,
                part.get_filename(),
            )
            for part in BytesParser(policy=HTTP).parsebytes(head + body).iter_parts()
            if isinstance(content := part.get_payload(decode=True), bytes)
        }
    except RecursionError:
        raise MalformedRequest("That form is nested too deeply.") from None
    upload, file = parts.pop("upload", (b"", None))
    fields = {name: text.decode(errors="replace") for name, (text, _) in parts.items()}
    return Form(fields, upload, file or "")


def _fields_in(encoded: bytes) -> FormFields:
    try:
        pairs = parse_qsl(encoded.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise MalformedRequest(
            f"A form must be in UTF-8, with {_MOST_FIELDS:,} fields at most."
        ) from None
    return {name: as_typed(value) for name, value in pairs}


def as_typed(text: str) -> str:
    """Gives a text as it comes back from a browser, which has its own line ends and no NUL."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def text_of(values: str | Iterable[str] | None) -> str:
    return values if isinstance(values, str) else "\n".join(values or ())


def pairs_of(text: str, key: str) -> dict[str, list[str]]:
    """Reads lines of `name = value`. `key` is the field that holds them."""
    found: dict[str, list[str]] = {}
    for line in lines_of(text):
        name, _, value = map(str.strip, line.partition("="))
        if not (name and value):
            raise ConfigError(f'"{line}" needs a name, an equals sign and a value.', at=[key])
        found.setdefault(name, []).append(value)
    return found


def text_of_pairs(pairs: Mapping[str, str | Iterable[str]]) -> str:
    return text_of(
        f"{name} = {value}"
        for name, values in pairs.items()
        for value in ([values] if isinstance(values, str) else values)
    )


def choice_of(value: bool | None) -> str:
    """Gives the value of a drop-down list for a key that may be true, false or left out."""
    return "" if value is None else "on" if value else "off"


def with_changes(
    values: Document, before: FormFields, form: Form, readers: Mapping[str, Callable[[str], Any]]
) -> Document:
    """Gives an object's keys, with those whose fields were edited. An empty field removes its key.

    The others stay as they are, also where a field cannot express them exactly.
    """
    changed = dict(values)
    for key, read in readers.items():
        if key in form.fields and form[key] != as_typed(before.get(key, "")):
            changed[key] = read(form[key].strip()) if form[key].strip() else None
    return {key: value for key, value in changed.items() if value is not None}


def field_name(kind: str, name: str) -> str:
    """Makes a field's name that holds another name in hex.

    A browser does not send every character of a field's name back as it was.
    """
    return f"{kind}-{name.encode(errors='replace').hex()}"


def name_in(field: str) -> str:
    """Gives the name that `field_name` was given, or "" for another field."""
    try:
        return bytes.fromhex(field.partition("-")[2]).decode(errors="replace")
    except ValueError:
        return ""
