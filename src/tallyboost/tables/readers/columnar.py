"""Parquet and Arrow files, which know their own types."""

import contextlib
import mmap
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from tallyboost.tables.readers.batches import WHOLE

PROBE_ROWS = 256
BUFFER_BYTES = 1 << 16  # for each column; without a buffer Arrow reads a row group's whole column


def _without_row_index(schema: pa.Schema) -> pa.Schema:
    """pandas stores an unnamed index as a column, which its user never saw as one."""
    return pa.schema([field for field in schema if not field.name.startswith("__index_level_")])


def _own_bytes(batch: pa.RecordBatch) -> int:
    """Without the dictionaries of coded columns, which all batches share."""
    return sum(getattr(column, "indices", column).nbytes for column in batch.columns)


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as stream:
            self.schema = _without_row_index(pyarrow.parquet.ParquetFile(stream).schema_arrow)

    @contextlib.contextmanager
    def _open(self, *, buffered: bool = True) -> Iterator[pyarrow.parquet.ParquetFile]:
        options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False} if buffered else {}
        with pa.OSFile(str(self._path)) as stream:
            yield pyarrow.parquet.ParquetFile(stream, **options)

    def _row_bytes(self, file: pyarrow.parquet.ParquetFile, group: int, names: list[str]) -> int:
        """Text is measured both as stored and by decoding a little, as it may be stored coded."""
        fixed = [name for name in names if pa.types.is_primitive(self.schema.field(name).type)]
        n_bytes = sum(self.schema.field(name).type.bit_width + 1 for name in fixed) // 8 + 1
        about = file.metadata.row_group(group)
        if about.num_rows and (others := sorted(set(names).difference(fixed))):
            probe = next(file.iter_batches(PROBE_ROWS, [group], others, use_threads=False))
            chunks = map(about.column, range(about.num_columns))
            stored = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema in others)
            n_bytes += max(_own_bytes(probe) // len(probe), stored // about.num_rows)
        return int(n_bytes)

    def measure(self) -> tuple[int, int]:
        """Its rows, and about how many bytes they take when decoded."""
        with self._open() as file:
            about = file.metadata
            groups = [about.row_group(index) for index in range(about.num_row_groups)]
            first = next((index for index, group in enumerate(groups) if group.num_rows), None)
            each = 0 if first is None else self._row_bytes(file, first, self.schema.names)
            return about.num_rows, sum(max(g.num_rows * each, g.total_byte_size) for g in groups)

    def parts(self, n_bytes: int, names: Collection[str]) -> Iterator[pa.Table]:
        kept = [name for name in self.schema.names if name in names]
        with self._open(buffered=n_bytes < WHOLE) as file:
            if n_bytes >= WHOLE or not kept:
                yield file.read(kept)
                return
            for group in range(file.num_row_groups):
                n_rows = file.metadata.row_group(group).num_rows
                step = min(n_bytes // 2 // self._row_bytes(file, group, kept), n_rows) or 1
                for batch in file.iter_batches(step, [group], kept):
                    yield pa.Table.from_batches([batch])


class ArrowFile:
    """The IPC file format, which is also Feather's, or the IPC stream format."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as stream:
            self._is_file = stream.read(6) == b"ARROW1"
            stream.seek(0)
            self.schema = _without_row_index(self._open(stream).schema)

    def _open(self, stream: Any) -> Any:
        return pyarrow.ipc.open_file(stream) if self._is_file else pyarrow.ipc.open_stream(stream)

    def _batches(self, stream: Any) -> Iterator[pa.RecordBatch]:
        reader = self._open(stream)
        if self._is_file:
            return map(reader.get_batch, range(reader.num_record_batches))
        return iter(reader)

    def measure(self) -> tuple[int, int]:
        """Its rows and their decoded bytes, judging by the first batch."""
        with pa.memory_map(str(self._path)) as stream:
            reader, size = self._open(stream), stream.size()
            if self._is_file:
                count = reader.num_record_batches
                first = reader.get_batch(0) if count else None
            else:
                first = next(iter(reader), None)
                count = -(-size // stream.tell())
            if first is None:
                return 0, size
            return count * len(first), max(size, count * first.nbytes)

    def parts(self, n_bytes: int, names: Collection[str]) -> Iterator[pa.Table]:
        """The file is mapped, so a record batch is read in slices unless it is compressed."""
        kept = [name for name in self.schema.names if name in names]
        if n_bytes >= WHOLE and kept:
            with pa.OSFile(str(self._path)) as stream:
                yield self._open(stream).read_all().select(kept)
            return
        with open(self._path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for whole in self._batches(pa.BufferReader(mapped)):
            batch = whole.select(kept)
            step = min(n_bytes // 2 * len(batch) // (_own_bytes(batch) + 1), len(batch)) or 1
            for start in range(0, len(batch), step):
                yield pa.Table.from_batches([batch.slice(start, min(step, len(batch) - start))])
                if hasattr(mapped, "madvise"):
                    mapped.madvise(mmap.MADV_DONTNEED)


FORMATS: dict[str, type[ParquetFile | ArrowFile]] = {"parquet": ParquetFile, "arrow": ArrowFile}
