"""Downloads, read back by pyarrow, the csv module and openpyxl."""

import csv
import io
import socket
from datetime import UTC, date, datetime
from decimal import Decimal
from xml.etree import ElementTree
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from deltalake import write_deltalake

from sharing_server.doors.export import xlsx
from tests.support.features import People
from tests.support.logs import Log, add, field, metadata, protocol
from tests.support.rows import rows_of
from tests.support.servers import TOKEN, route

HEADERS = {"Authorization": f"Bearer {TOKEN}"}


def download(server, format, table="t", **parameters):
    return requests.get(
        f"{server.endpoint}{route(table)}/export", {"format": format, **parameters}, headers=HEADERS
    )


def csv_rows(reply):
    assert reply.ok, reply.text
    return list(csv.reader(io.StringIO(reply.content.decode(), newline=""), strict=True))


def sheet(reply):
    assert reply.ok, reply.text
    return list(openpyxl.load_workbook(io.BytesIO(reply.content)).active.iter_rows())


def test_columns_limit_and_version_in_each_format(serve, tmp_path):
    server = serve(
        {"t": People(tmp_path / "t"), "now": {"location": tmp_path / "t", "historyShared": False}}
    )
    whole = download(server, "parquet")
    assert rows_of(pq.read_table(io.BytesIO(whole.content))) == server.rows(use_delta_format=True)
    assert (
        whole.headers["Delta-Table-Version"],
        'filename="t.parquet"' in whole.headers["Content-Disposition"],
    ) == ("4", True)
    asked = {"columns": "NAME, id", "version": 1}
    header, *rows = csv_rows(download(server, "csv", **asked))
    assert (header, len(rows), ["Bo", "2"] in rows) == (["name", "id"], 5, True)
    assert sorted(
        [c.value for c in row] for row in sheet(download(server, "xlsx", **asked))[1:]
    ) == sorted([n, int(i)] for n, i in rows)
    assert len(csv_rows(download(server, "csv", limit=2**63))) == 7
    for limit in (0, 1, 4):
        assert (
            len(csv_rows(download(server, "csv", limit=limit)))
            == len(sheet(download(server, "xlsx", limit=limit)))
            == limit + 1
        )
        assert (
            pq.read_table(io.BytesIO(download(server, "parquet", limit=limit).content)).num_rows
            == limit
        )
    for reply, cause in (
        (download(server, "pdf"), "format must be one of csv, jsonl, parquet, xlsx"),
        (download(server, "csv", columns="old"), 'no column \\"old\\"'),
        (download(server, "csv", limit=-1), "limit must be a whole number"),
        (download(server, "csv", colums="id"), "and not colums"),
        (download(server, "csv", "now", version=1), "history is not shared"),
    ):
        assert (reply.status_code, cause in reply.text) == (400, True), reply.text


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


# Values, their fields in CSV, and their cells in XLSX.
CASES = [
    (["=1+1", "@SUM(A1)", " -2+3", "-2"], ["'=1+1", "'@SUM(A1)", " -2+3", "-2"], None),
    (["+49 (170) 1234567", "@ada", "'@ada", "- a list!"], None, None),
    (["'=1", " =1", "-2+cmd|x", "+a!B2"], ["''=1", "' =1", "'-2+cmd|x", "'+a!B2"], None),
    ([b"\xf8\x01\x02"], ["+AEC"], ["+AEC"]),
    (["lot_x0041\x1d7"], None, ["lot_x005F_x0041_x001D_7"]),
    (
        [0.1 + 0.2, 1e-5, 5e-324, -0.0, 1.5e300],
        ["0.30000000000000004", "0.00001", "5e-324", "-0", "1.5e+300"],
        ["0.30000000000000004", 1e-5, "5e-324", "-0", 1.5e300],
    ),
    (['a,"b"\r\nc', "007", "<&>é😀", "1e5"], None, None),
    (["\x00", "_x0041_"], None, ["_x0000_", "_x005F_x0041_"]),
    (
        [2**63 - 1, -(10**15), 10**15 - 1],
        ["9223372036854775807", "-1000000000000000", "999999999999999"],
        ["9223372036854775807", "-1000000000000000", 10**15 - 1],
    ),
    (
        [Decimal("12345678901234.5678"), Decimal("0.000000010000")],
        ["12345678901234.567800000000", "0.000000010000"],
        ["12345678901234.567800000000", 1e-8],
    ),
    ([0.1, float("inf")], ["0.1", "inf"], [0.1, "inf"]),
    ([True], ["true"], None),
    ([b"\xff\xfe"], ["//4="], ["//4="]),
    (
        [date(2024, 2, 29), date(1800, 1, 1)],
        ["2024-02-29", "1800-01-01"],
        [at(2024, 2, 29).replace(tzinfo=None), "1800-01-01"],
    ),
    (
        [at(2024, 1, 1, 8), at(2024, 1, 1, 8, 0, 0, 1)],
        ["2024-01-01T08:00:00Z", "2024-01-01T08:00:00.000001Z"],
        [at(2024, 1, 1, 8).replace(tzinfo=None), "2024-01-01T08:00:00.000001Z"],
    ),
    ([{"a": [1, None]}], ['{"a":[1,null]}'], ['{"a":[1,null]}']),
]


def test_text_stays_text_and_numbers_keep_their_digits(serve, tmp_path):
    for n, (values, _, _) in enumerate(CASES):
        write_deltalake(tmp_path / f"t{n}", pa.table({"=name": [*values, None]}))
    server = serve({f"t{n}": tmp_path / f"t{n}" for n in range(len(CASES))})
    for n, (values, fields, cells) in enumerate(CASES):
        assert csv_rows(download(server, "csv", f"t{n}")) == [
            [f] for f in ("'=name", *(fields or values), "")
        ]
        found = [cell for (cell,) in sheet(download(server, "xlsx", f"t{n}"))]
        assert [cell.value for cell in found] == ["=name", *(cells or values), None]
        assert "f" not in {cell.data_type for cell in found}
    assert csv_rows(download(server, "csv", "t0", formulas="keep"))[:2] == [["=name"], ["=1+1"]]


def test_a_sheet_shows_milliseconds_and_every_style_names_its_format(serve, tmp_path):
    times = [at(2026, 12, 31, 23, 59, 59, 999_000), at(2026, 12, 31, 23, 59, 59)]
    write_deltalake(tmp_path / "t", pa.table({"at": times}))
    reply = download(serve({"t": tmp_path / "t"}), "xlsx")
    _, *cells = (cell for (cell,) in sheet(reply))
    assert [cell.value for cell in cells] == [each.replace(tzinfo=None) for each in times]
    assert [cell.number_format.partition(" ")[2] for cell in cells] == ["hh:mm:ss.000", "hh:mm:ss"]
    styles = ElementTree.fromstring(ZipFile(io.BytesIO(reply.content)).read("xl/styles.xml"))
    assert all("numFmtId" in style.attrib for style in styles.iterfind(".//{*}xf"))


def test_a_null_alone_on_its_line_is_quoted_and_beside_another_column_is_not(serve, tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"s": [None, ""], "n": [1, 2]}))
    server = serve({"t": tmp_path / "t"})
    assert download(server, "csv").text.splitlines()[1:] == [",1", '"",2']
    assert download(server, "csv", columns="s").text.splitlines()[1:] == ['""', '""']


def with_three_rows_to_a_sheet():
    xlsx.MOST_ROWS = 3


def test_what_a_sheet_cannot_hold_is_refused_before_the_first_byte(serve, tmp_path):
    (huge := Log(tmp_path / "huge")).commit(add("never read", {"numRecords": 1_048_576}))
    write_deltalake(tmp_path / "long", pa.table({"s": ["x", "😀" * 16_384]}))
    server = serve({"t": huge, "long": tmp_path / "long"})
    assert "1,048,575 rows" in download(server, "xlsx").json()["message"]
    assert (
        "32,767 characters in a cell, and s has more"
        in download(server, "xlsx", "long").json()["message"]
    )

    log = Log(tmp_path / "uncounted")
    log.commit({"add": log.data("file", id=range(4))["add"] | {"stats": None}})
    server = serve({"t": log}, prepare=with_three_rows_to_a_sheet)
    assert download(server, "xlsx").status_code == 400
    assert len(sheet(download(server, "xlsx", limit=3))) == 4


@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
def test_a_download_that_fails_midway_never_looks_complete(serve, tmp_path, format):
    log = Log(tmp_path / "t")
    log.commit(*(log.data(f"f{n}", id=range(9)) for n in range(3)))
    server = serve({"t": log})
    (log.root / server.query().files[-1]["name"]).write_text("damaged")
    with pytest.raises(requests.RequestException):
        download(server, format).raise_for_status()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:  # As nginx asks.
        path = f"/delta-sharing{route('t')}/export?format={format}"
        connection.sendall(f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
        assert connection.recv(99).startswith(b"HTTP/1.0 400")


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.slow
def test_memory_does_not_follow_the_size_of_the_table(serve, tmp_path, format):
    log = Log(tmp_path / "t", protocol(), metadata(field("s", "string")))
    texts = pa.DictionaryArray.from_arrays(pa.repeat(0, 100_000), ["x" * 4000])
    pq.write_table(pa.table({"s": texts}), log.root / "file", store_schema=False)
    log.commit(add("file", size=(log.root / "file").stat().st_size))
    server = serve({"t": log})
    url = f"{server.endpoint}{route('t')}/export?format={format}"
    with requests.get(url, headers=HEADERS, stream=True) as reply:
        size = sum(map(len, reply.iter_content(1 << 20)))
    assert format == "parquet" or size == 100_000 * 4004 + 5
    assert server.status("VmHWM") < 400 << 10  # The rows come to 380 MiB.
