"""Reads a reply's files a few at a time. After a failure it asks for new URLs and goes on."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from sharing_server.follow.remote import Refused
from sharing_server.follow.replies import Piece, Reply

logger = logging.getLogger(__name__)

_GROUP_FILES = 64
_GROUP_BYTES = 64 << 20
_ATTEMPTS = 4


def read_all(
    reply: Reply, ask_again: Callable[[], Reply], read: Callable[[Sequence[Piece]], pa.Table]
) -> Iterator[pa.Table]:
    """Every row once: a group is read whole before any of it is given out."""
    pieces, done, failures = reply.pieces, 0, 0
    while done < len(pieces):
        group = _group(pieces, done)
        try:
            rows = read(group)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in the kernel is no Exception.
            failures += 1
            cause = re.sub(r"\?\S*", "", str(error)).partition("\n")[0]  # No signatures in logs.
            if failures == _ATTEMPTS:
                raise Refused(
                    f"Cannot read the files of version {group[0].version}: {cause}"
                ) from None
            logger.warning("Reading files failed (%s). Trying again.", cause)
            time.sleep(0.25 * 2**failures)
            pieces = ask_again().pieces
            if _keys(pieces) != _keys(reply.pieces):
                raise Refused("The table was replaced while it was being read.") from None
        else:
            done, failures = done + len(group), 0
            yield rows


def _group(pieces: Sequence[Piece], start: int) -> list[Piece]:
    group, size = [pieces[start]], pieces[start].size
    for piece in pieces[start + 1 : start + _GROUP_FILES]:
        size += piece.size
        if size > _GROUP_BYTES or piece.definition is not group[0].definition:
            break
        group.append(piece)
    return group


def _keys(pieces: Sequence[Piece]) -> list[tuple[str, int, str]]:
    return [(piece.definition.id, piece.version, piece.id) for piece in pieces]
