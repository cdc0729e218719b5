"""Released functions of `follow` that read whole tables into memory, on top of today's readers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.delta.parquet.opening import open_parquet
from sharing_server.follow.change_rows import change_rows
from sharing_server.follow.definition import CHANGE_TYPE, TIMESTAMP, VERSION, Json
from sharing_server.follow.downloads import Downloads
from sharing_server.follow.fresh_urls import FreshUrls
from sharing_server.follow.pieces import Piece
from sharing_server.follow.progress import Progress
from sharing_server.follow.replies import Reply, parse_reply
from sharing_server.follow.row_bag import RowBag

__all__ = ["CHANGE_TYPE", "TIMESTAMP", "VERSION"]


def read_snapshot(pieces: Sequence[Piece]) -> pa.Table:
    return _read(pieces, is_snapshot=True)


def read_changes(pieces: Sequence[Piece]) -> pa.Table:
    return _read(pieces, is_snapshot=False)


def read_all(
    reply: Reply, ask_again: Callable[[], Reply], read: Callable[[Sequence[Piece]], pa.Table]
) -> Iterator[pa.Table]:
    urls = FreshUrls(reply, lambda _: ask_again())
    for piece in reply.pieces:
        fresh, used = urls.renewed(piece)
        try:
            rows = read([fresh])
        except Exception:
            rows = read([urls.renewed(piece, failed=used)[0]])
        yield rows


def with_local_files(actions: Iterable[Json], folder: Path) -> list[Json]:
    paths: dict[str, Path] = {}

    def local(url: str) -> Path:
        if url not in paths:
            paths[url] = folder / str(len(paths))
            with paths[url].open("wb") as file:
                _downloads().fetch(url, file)
        return paths[url]

    files = [(kind, dict(file)) for action in actions for kind, file in action.items()]
    for _, file in files:
        path, vector = local(file["path"]), file.get("deletionVector") or {}
        file.update(path=path.name, size=path.stat().st_size)
        if vector.get("storageType") == "p":
            place = local(vector["pathOrInlineDv"]).as_uri()
            file["deletionVector"] = vector | {"pathOrInlineDv": place}
    return [{kind: file} for kind, file in files]


def take_from(self: RowBag, path: Path) -> pa.Table | None:
    with path.open("rb") as file:
        rows = open_parquet(file).read().cast(self.schema)
    found = pa.chunked_array([*map(self.take, rows.to_batches())], pa.bool_())
    return rows.filter(pc.invert(found)) if pc.any(found).as_py() else None


def _read(pieces: Sequence[Piece], is_snapshot: bool) -> pa.Table:
    rows = change_rows(_downloads().of(pieces), is_snapshot=is_snapshot)
    return pa.Table.from_batches(rows, pieces[0].definition.row_schema)


def _downloads() -> Downloads:
    """These callers have no reply to ask for again."""
    return Downloads(FreshUrls(parse_reply(0, []), lambda same: same), Progress("", 0))
