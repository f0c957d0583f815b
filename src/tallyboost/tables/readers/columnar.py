"""Parquet and Arrow files, which know their own types."""

from pathlib import Path

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet


def _without_row_index(table: pa.Table) -> pa.Table:
    """pandas stores an unnamed index as a column, which its user never saw as one."""
    index = [name for name in table.column_names if name.startswith("__index_level_")]
    return table.drop_columns(index).replace_schema_metadata()


def read_parquet(file: Path) -> pa.Table:
    with pa.OSFile(str(file)) as stream:
        return _without_row_index(pyarrow.parquet.ParquetFile(stream).read())


def read_arrow(file: Path) -> pa.Table:
    """The IPC file format, which is also Feather's, or the IPC stream format."""
    with pa.OSFile(str(file)) as stream:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pyarrow.ipc.open_file(stream) if is_file else pyarrow.ipc.open_stream(stream)
        return _without_row_index(reader.read_all())
