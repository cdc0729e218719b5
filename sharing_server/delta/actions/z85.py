"""Z85 (ZeroMQ RFC 32): the Base85 of the standard library with another alphabet."""

from base64 import b85decode, b85encode
from string import ascii_lowercase, ascii_uppercase, digits

_Z85 = digits + ascii_lowercase + ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
_B85 = digits + ascii_uppercase + ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
# What only the other alphabet has becomes a space, which the decoder refuses.
_FROM_Z85 = str.maketrans(dict.fromkeys(_B85, " ") | dict(zip(_Z85, _B85, strict=True)))
_TO_Z85 = str.maketrans(_B85, _Z85)


def decode(text: str) -> bytes:
    """Decodes Z85 text, or raises ValueError.

    Rust's library pads a short last group with '#', which can begin no whole group.
    """
    whole, last = text[:-5], text[-5:].lstrip("#")
    missing = len(text) - len(whole) - len(last)
    data = b85decode((whole + "0" * missing + last).translate(_FROM_Z85))
    return data[:-4] + data[-4:][missing:]


def encode(data: bytes) -> str:
    return b85encode(data, pad=True).decode().translate(_TO_Z85)
