"""A CSV file's rows below its header, cut into blocks here and split into cells by Arrow.

Arrow's own streaming reader reads dozens of blocks ahead, and with threads it cannot number a row.
"""

import codecs
import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.dialect import Layout

BLOCK_BYTES = 1 << 24  # no row can be longer
THREAD_BYTES = 1 << 20


def _utf8_reader(stream: pa.NativeFile, encoding: str) -> Callable[[int], bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        return lambda size: bytes(stream.read(size))
    decoder = codecs.getincrementaldecoder(encoding)()

    def read(size: int) -> bytes:
        while raw := stream.read(size):
            if text := decoder.decode(raw):
                return text.encode()
        return decoder.decode(b"", True).encode()

    return read


def _last_row_end(text: bytes, delimiter: str) -> int:
    """The last line break outside quotes, or 0. Quotes open only at a cell's start."""
    inside = rb"(?<=[^\r\n" + re.escape(delimiter).encode() + rb'])"'
    quoted = rb'"[^"]*+(?:""[^"]*+|(?!))*+"'
    # Before Python 3.11.5, `*+` keeps part of a failed turn unless its last choice fails at once.
    closed = re.compile(rb'(?:[^"]*+(?:%b|%b)|(?!))*+[^"]*+' % (inside, quoted))
    end = len(text)
    while (end := max(last := text.rfind(b"\n", 0, end), text.rfind(b"\r", last + 1, end))) > 0:
        scanned = closed.match(text, 0, end) if b'"' in text else None
        if scanned is None or scanned.end() == end:
            return end
        end = scanned.end()
    return 0


def _blocks(file: Path, layout: Layout, encoding: str, size: int) -> Iterator[tuple[bytes, bool]]:
    """Whole rows, and whether they are the last. A row that never ends is given up on."""
    above = re.compile(rb"(?:[^\r\n]*+(?:\r\n?+|\n)){%d}" % layout.skipped_lines)
    with pa.input_stream(str(file)) as stream:
        read = _utf8_reader(stream, encoding)
        text = read(max(size, 4)).removeprefix(codecs.BOM_UTF8)
        while not (top := above.match(text, 0, len(text) - 1)) and (more := read(len(text) + 1)):
            text += more
        text = text[top.end() :] if top else b""
        while more := read(max(size, len(text) // 2)):
            if end := _last_row_end(text, layout.delimiter):
                block, text = text[:end], text[end:]  # the next starts with the line break
                yield block, False
            elif len(text) > BLOCK_BYTES:
                raise OverflowError
            text += more
        yield text, True


def _parse(text: bytes, layout: Layout, file: Path, n_above: int) -> tuple[pa.Table, int]:
    """Also how many rows were skipped for being blank."""
    blank, ragged = [], []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(layout.delimiter, "").strip():
            blank.append(row.number)
            return "skip"
        ragged.append(row)
        return "error"

    keys = [str(index) for index in range(len(layout.names))]
    buffer = pa.allocate_buffer(len(text) + 1)  # Arrow's threads must hold nothing of Python's
    with pa.FixedSizeBufferWriter(buffer) as writer:
        writer.write(b"\n")
        writer.write(text)

    def parse(n_blocks: int) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(
                use_threads=n_blocks > 1, block_size=len(buffer) // n_blocks + 1, column_names=keys
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=b'"' in text,
                invalid_row_handler=on_ragged_row if n_blocks == 1 else None,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )

    if (n_blocks := min(pa.cpu_count(), len(text) // THREAD_BYTES)) > 1:
        with contextlib.suppress(pa.ArrowInvalid):
            return parse(n_blocks), 0
    try:
        return parse(1), len(blank)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from error
        if not ragged:
            raise
    row = ragged[0]
    raise XGBoostError(
        f"Data row {n_above + row.number} of {file} has {row.actual_columns} cells "
        f"instead of {row.expected_columns}: {row.text[:80]!r}. Complete or remove it; a cell "
        f"that holds {layout.delimiter!r} needs quotes, with no space before them."
    )


def _ends_in_open_quote(table: pa.Table, text: bytes, delimiter: str) -> bool:
    """Arrow takes the rest of the file for the cell. Anywhere but last, that makes a ragged row."""
    cell = table.columns[-1][-1].as_py()
    swallowed = cell.endswith(("\n", "\r")) or delimiter in cell.partition("\n")[2]
    return swallowed and not text.rstrip(b"\0\r\n ").endswith(b'"')


def read_records(file: Path, layout: Layout, encoding: str, n_bytes: int) -> Iterator[pa.Table]:
    n_rows = n_blank = 0
    try:
        for text, is_last in _blocks(file, layout, encoding, min(n_bytes // 3 + 1, BLOCK_BYTES)):
            table, skipped = _parse(text, layout, file, n_rows + n_blank)
            n_rows, n_blank = n_rows + len(table), n_blank + skipped
            if is_last and len(table) and _ends_in_open_quote(table, text, layout.delimiter):
                raise XGBoostError(
                    f"Data row {n_rows} of {file} opens a quote that is never closed."
                )
            yield table
    except OverflowError:
        raise XGBoostError(
            f"Data row {n_rows + 1} of {file} opens a quote that is never closed, or is longer "
            f"than {BLOCK_BYTES >> 20} MB."
        ) from None
