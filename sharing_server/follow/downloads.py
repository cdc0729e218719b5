"""Fetches files a few ahead of their reader, into temporary files that have no name."""

import logging
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO

import requests
from pyroaring import BitMap64

from sharing_server import threads
from sharing_server.delta.actions.bitmaps import DeletionVector
from sharing_server.errors import BrokenTable, FollowError
from sharing_server.follow.definition import JsonObject
from sharing_server.follow.faults import PassingFault, Refused, is_passing
from sharing_server.follow.fresh_urls import FreshUrls
from sharing_server.follow.pieces import Piece
from sharing_server.follow.progress import Progress

logger = logging.getLogger(__name__)

_FILES_AHEAD = 8
_BYTES_AHEAD = 256 << 20
_CHUNK_BYTES = 1 << 20
_TIMEOUTS = (10, 60)
_ATTEMPTS = 4
_LONGEST_PAUSE_SECONDS = 10
_PARQUET_MAGIC = b"PAR1"


@dataclass(frozen=True)
class FileDownload:
    """A piece's file, and the rows that each of its actions' vectors marks."""

    piece: Piece
    content: BinaryIO
    marked: list[BitMap64]


class Downloads:
    """The downloads for one pass over some of a reply's pieces."""

    def __init__(self, urls: FreshUrls, progress: Progress, patience_seconds: float = 0) -> None:
        self._urls = urls
        self._patience_seconds = patience_seconds
        self._progress = progress
        self._session = requests.Session()
        self._is_abandoned = threading.Event()

    def of(self, pieces: Iterable[Piece]) -> Iterator[FileDownload]:
        """Yields the download of each piece. Each file is closed when the next is asked for."""
        ahead: deque[tuple[int, Future[FileDownload]]] = deque()
        pieces = iter(pieces)

        def start_more() -> None:
            while len(ahead) < _FILES_AHEAD and sum(size for size, _ in ahead) < _BYTES_AHEAD:
                if (piece := next(pieces, None)) is None:
                    return
                ahead.append((piece.size, pool.submit(self._download, piece)))

        pool = threads.own_threads(_FILES_AHEAD)
        try:
            start_more()
            while ahead:
                download = ahead.popleft()[1].result()
                with download.content:
                    start_more()
                    yield download
        finally:
            self._is_abandoned.set()
            for _, future in ahead:
                future.add_done_callback(lambda f: f.exception() or f.result().content.close())
            pool.shutdown(wait=False)
            self._session.close()

    def _download(self, piece: Piece) -> FileDownload:
        """Downloads a piece, and tries again after a fault.

        A store that is down is outlasted as a server is. A wrong answer gets new URLs.
        """
        give_up, pause = time.monotonic() + self._patience_seconds, 0.25
        wrong_answers, failed = 0, None
        while True:
            piece, reply = self._urls.renewed(piece, failed)
            try:
                return self._download_once(piece)
            except (PassingFault, Refused, BrokenTable) as fault:
                is_down = isinstance(fault, PassingFault)
                failed = None if is_down else reply
                if not is_down:
                    wrong_answers += 1
                cause = f"Cannot read the files of version {piece.version}: {fault}"
                if wrong_answers == _ATTEMPTS:
                    raise Refused(cause) from None
                if self._is_abandoned.is_set() or (is_down and time.monotonic() > give_up):
                    raise FollowError(cause) from None
                logger.warning("Reading a file failed: %s Trying again.", fault)
            self._is_abandoned.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _download_once(self, piece: Piece) -> FileDownload:
        marked = [self._marked(file.get("deletionVector")) for _, file in piece.files]
        with ExitStack() as unless_whole:
            content = unless_whole.enter_context(tempfile.TemporaryFile())
            self.fetch(piece.files[0][1]["path"], content)
            content.seek(max(0, content.tell() - len(_PARQUET_MAGIC)))
            if content.read() != _PARQUET_MAGIC:
                raise Refused("what came is not a whole Parquet file.")
            unless_whole.pop_all()
        return FileDownload(piece, content, marked)

    def _marked(self, descriptor: JsonObject | None) -> BitMap64:
        if not descriptor:
            return BitMap64()
        where, offset = descriptor["pathOrInlineDv"], descriptor.get("offset")
        size, count = descriptor["sizeInBytes"], descriptor["cardinality"]
        if descriptor["storageType"] == "i":
            return DeletionVector("", None, where, offset, size, count).inline_rows()
        vector = DeletionVector("", where, None, offset, size, count)
        with tempfile.TemporaryFile() as file:
            self.fetch(where, file, vector.span)  # One file holds the vectors of many.
            return vector.rows_in(file)

    def fetch(self, url: str, file: BinaryIO, span: range | None = None) -> None:
        """Writes an object, or at least a span of it, at the same place in a file."""
        try:
            with self._get(url, span) as response:
                if not response.ok:
                    kind = PassingFault if is_passing(response.status_code) else Refused
                    raise kind(f"{_shown(url)} gave {response.status_code} {response.reason}.")
                file.seek(span.start if span and response.status_code == 206 else 0)
                for chunk in response.iter_content(_CHUNK_BYTES):
                    if self._is_abandoned.is_set():
                        raise PassingFault("nobody waits for it any longer.")
                    self._progress.advance(file.write(chunk))
        except (requests.exceptions.SSLError, ValueError) as error:  # The latter for a bad URL.
            raise Refused(f"cannot fetch {_shown(url)} ({type(error).__name__}).") from None
        except requests.RequestException as error:
            raise PassingFault(f"no answer from {_shown(url)} ({type(error).__name__}).") from None

    def _get(self, url: str, span: range | None) -> requests.Response:
        headers = {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        request = requests.Request("GET", url, headers).prepare()
        request.url = url  # Exactly as it was signed.
        options = self._session.merge_environment_settings(url, {}, True, None, None)
        return self._session.send(request, timeout=_TIMEOUTS, **options)


def _shown(url: str) -> str:
    """Gives a URL without its signature."""
    return url.partition("?")[0]
