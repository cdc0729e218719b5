"""Rows as a workbook of one sheet (ECMA-376, SpreadsheetML), written as they come.

No cell is a formula. A value that a spreadsheet's number could not hold exactly is written as text.
"""

import re
import zipfile
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sharing_server.doors.export.texts import as_texts
from sharing_server.errors import InvalidRequest
from sharing_server.rows.raw_values import raw
from sharing_server.text_columns import Text, concatenated, join, null_unless, rewrite_unless

MOST_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_LARGEST_SHEET_BYTES = 2_000_000_000
_MOST_DIGITS = 15
_LEAST, _GREATEST = 2.3e-308, 9.9e307  # Beyond these, a spreadsheet has only 0 or an error.
_DAY = 86_400_000_000
_DAYS = range(-25_508, 2_932_897)  # From March 1900, before which spreadsheets disagree.
_EPOCH_SERIAL = 25_569
_NEEDS_ESCAPE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})"
_MAY_NEED_ESCAPE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]|_x[0-9A-Fa-f]{4}"
_TEXT_STYLE, _DATE_STYLE, _TIME_STYLE, _INTEGER_STYLE, _MILLISECOND_STYLE = map(str, range(1, 6))

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATION = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
CONTENT_TYPE = f"{_TYPE}.sheet"
_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" '
    'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_TYPE}.styles+xml"/>'
    f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_TYPE}.worksheet+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="r1" Type="{_RELATION}/officeDocument" Target="xl/workbook.xml"/>'
    "</Relationships>",
    "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="r1" Type="{_RELATION}/worksheet" Target="worksheets/sheet1.xml"/>'
    f'<Relationship Id="r2" Type="{_RELATION}/styles" Target="styles.xml"/></Relationships>',
    "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATION}">'
    '<sheets><sheet name="Rows" sheetId="1" r:id="r1"/></sheets></workbook>',
    "xl/styles.xml": f'<styleSheet {_MAIN}><numFmts count="3">'
    '<numFmt numFmtId="164" formatCode="yyyy\\-mm\\-dd"/>'
    '<numFmt numFmtId="165" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss"/>'
    '<numFmt numFmtId="166" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss.000"/></numFmts>'
    '<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts><fills count="2">'
    '<fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill>'
    '</fills><borders count="1"><border/></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0"/></cellStyleXfs>'
    '<cellXfs count="6"><xf numFmtId="0"/><xf numFmtId="0" quotePrefix="1"/>'
    + "".join(f'<xf numFmtId="{id}" applyNumberFormat="1"/>' for id in (164, 165, 1, 166))
    + "</cellXfs>"
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
    "</styleSheet>",
}


class SheetTooLarge(InvalidRequest):
    """A download does not fit in a sheet."""

    def __init__(self, limit: str, parameters: str) -> None:
        self.cause = f"A sheet of XLSX holds {limit}."
        super().__init__(f"{self.cause} Ask for less with {parameters}, or for CSV or Parquet.")


class XlsxWriter:
    """A writer of rows as an XLSX workbook. Its methods block."""

    def __init__(self, target: BinaryIO, schema: pa.Schema) -> None:
        if len(schema) > _MOST_COLUMNS:
            raise SheetTooLarge(f"{_MOST_COLUMNS:,} columns", "columns")
        self._zip = zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, xml in _PARTS.items():
            self._zip.writestr(name, xml)
        self._sheet = self._zip.open("xl/worksheets/sheet1.xml", "w")
        self._rows, self._bytes = -1, 0
        self._sheet.write(
            f'<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0">'
            '<pane ySplit="1" topLeftCell="A2" state="frozen"/></sheetView></sheetViews>'
            f'<cols><col min="1" max="{len(schema)}" width="20" customWidth="1"/></cols>'
            "<sheetData>".encode()
        )
        self.write(pa.record_batch([[name] for name in schema.names], schema.names))

    def write(self, rows: pa.RecordBatch) -> None:
        self._rows += len(rows)
        require_rows_fit(self._rows)
        cells = (
            _cells(*each).fill_null("<c/>")
            for each in zip(rows.columns, rows.schema.names, strict=True)
        )
        xml = concatenated(join("<row>", *cells, "</row>"))
        self._bytes += len(xml)
        if self._bytes > _LARGEST_SHEET_BYTES:
            raise SheetTooLarge(f"{_LARGEST_SHEET_BYTES // 10**9} GB", "limit or columns")
        self._sheet.write(xml)

    def close(self) -> None:
        with self._zip, self._sheet:
            self._sheet.write(b"</sheetData></worksheet>")


def require_rows_fit(rows: int) -> None:
    if rows > MOST_ROWS:
        raise SheetTooLarge(f"{MOST_ROWS:,} rows under its header", "limit")


def _cells(values: pa.Array, name: str) -> pa.Array:
    kind = values.type
    if pa.types.is_boolean(kind):
        return join('<c t="b"><v>', values.cast(pa.int8()), "</v></c>")
    texts = as_texts(values)
    style: Text = "0"
    if pa.types.is_temporal(kind):
        style = _DATE_STYLE
        if not pa.types.is_date32(kind):  # A style without the fraction would round it.
            style = pc.if_else(pc.match_substring(texts, "."), _MILLISECOND_STYLE, _TIME_STYLE)
        numbers = _serials(values)
    elif pa.types.is_floating(kind):
        magnitude = pc.abs(values.cast(pa.float64()))
        is_normal = pc.and_(pc.greater(magnitude, _LEAST), pc.less(magnitude, _GREATEST))
        numbers = null_unless(pc.or_(is_normal, pc.equal(texts, "0")), _unless_long(texts))
    elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        style = _INTEGER_STYLE if pa.types.is_integer(kind) else style
        numbers = _unless_long(texts)
    else:
        return _text_cells(texts, name)
    cells = join('<c s="', style, '"><v>', numbers, "</v></c>")
    is_all_numbers = cells.null_count == texts.null_count
    return cells if is_all_numbers else pc.coalesce(cells, _text_cells(texts, name))


def _unless_long(numbers: pa.Array) -> pa.Array:
    """Keeps the numbers, as texts, whose digits a spreadsheet keeps all of."""
    mantissas = pc.replace_substring_regex(numbers, r"e.*", "")
    digits = pc.replace_substring_regex(mantissas, r"^-?[0.]*|\.0*$|(?:\.(\d*[1-9])0*)$", r"\1")
    return null_unless(pc.less_equal(pc.binary_length(digits), _MOST_DIGITS), numbers)


def _serials(values: pa.Array) -> pa.Array:
    """Gives times as days since 1899, in UTC. Null for one that needs more than milliseconds."""
    counts, unit = raw(values).cast(pa.int64()), 1 if pa.types.is_date32(values.type) else _DAY
    fits = pc.and_(pc.greater_equal(counts, _DAYS.start * unit), pc.less(counts, _DAYS.stop * unit))
    if unit > 1:
        fits = pc.and_(fits, pc.equal(pc.multiply(pc.divide(counts, 1000), 1000), counts))
    days = pc.divide(counts.cast(pa.float64(), safe=False), float(unit))
    return null_unless(fits, pc.add(days, _EPOCH_SERIAL).cast(pa.string()))


def _text_cells(texts: pa.Array, name: str) -> pa.Array:
    long = texts.filter(pc.greater(pc.binary_length(texts), _LONGEST_TEXT))
    if any(len(text.encode("utf-16-le")) > 2 * _LONGEST_TEXT for text in long.to_pylist()):
        raise SheetTooLarge(
            f"{_LONGEST_TEXT:,} characters in a cell, and {name} has more", "columns"
        )
    is_plain = pc.invert(pc.match_substring_regex(texts, _MAY_NEED_ESCAPE))
    texts = rewrite_unless(is_plain, texts, texts, _escaped)
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\r", "&#13;")):
        texts = pc.replace_substring(texts, character, entity)
    before = f'<c t="inlineStr" s="{_TEXT_STYLE}"><is><t xml:space="preserve">'
    return join(before, texts, "</t></is></c>")


def _escaped(text: str) -> str:
    """Escapes what XML cannot hold, and what would be taken for such an escape."""
    return re.sub(_NEEDS_ESCAPE, lambda found: f"_x{ord(found[0]):04X}_", text)
