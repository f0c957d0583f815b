"""Arrow tables from a source's files and partition folders.

Text is given its types only after all of it has been seen, so how the rows are divided among files
and batches cannot change what a column is.
"""

import bisect
import collections
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.batches import WHOLE, Loaded, grouped
from tallyboost.tables.readers.cells import Cells
from tallyboost.tables.readers.columnar import FORMATS
from tallyboost.tables.readers.inference import Inference
from tallyboost.tables.readers.names import Names, find_columns
from tallyboost.tables.readers.sources import Source, blaming


class Reader(Protocol):
    schema: pa.Schema

    def parts(self, n_bytes: int, names: Collection[str]) -> Iterator[pa.Table]:
        """These columns, in tables of no more than about `n_bytes`."""


class _File(NamedTuple):
    reader: Reader
    spellings: dict[str, str]  # its own for each of the first file's columns
    partitions: dict[str, str]


def _line_up(present: list[str], names: list[str], file: Path, first: Path) -> list[str]:
    found = find_columns(names, present, f"Unlike {first}, {file}")
    if extra := sorted(set(present) - set(found), key=present.index):
        raise XGBoostError(f"{file} has a column {extra[0]!r}, which {first} lacks.")
    return found


class TableBatches:
    """Finds the columns' types when it is made, and reads the files again when it is iterated."""

    def __init__(
        self, source: Source, batch_bytes: int, categorical: Names, wanted: Names | None
    ) -> None:
        is_text = source.format == "csv"
        if is_text and batch_bytes < WHOLE:
            batch_bytes //= 2  # a batch is held both as text and as what that becomes
        self._source, self._batch_bytes, self._wanted = source, batch_bytes, wanted
        self._files: list[_File] = []
        self._starts: list[int] = []  # the first row of each file that has been reached
        self._has_semicolons, self._only = False, None
        self._open(source.files[0])
        for path in () if is_text else source.files[1:]:
            self._open(path)
        untyped = [n for n in self._schema.names if is_text or n in self._files[0].partitions]
        self._inference = Inference(
            untyped, categorical, source.options, self._has_semicolons, self._place
        )
        if is_text or untyped:
            only = self._infer(untyped)
            self._only = self._convert(*only) if only and is_text else None

    def _infer(self, names: list[str]) -> tuple[pa.Table, dict[str, Cells]] | None:
        """Settles these columns' types. Returns their batch and its cells, if there is just one."""
        while True:
            n_rows, only = 0, None
            for table in self._read(names):
                only = table, self._inference.show(table, n_rows)
                only, n_rows = None if n_rows else only, n_rows + len(table)
            if self._inference.end_pass():
                return only

    def _open(self, path: Path) -> None:
        with blaming(path):
            if self._source.format == "csv":
                from tallyboost.tables.readers.delimited import CsvFile

                text = CsvFile(path, self._source.options)
                self._has_semicolons |= not self._files and text.layout.delimiter == ";"
                try:
                    self._add(text, path)
                except XGBoostError:  # a fault of the file itself, such as no header, explains more
                    collections.deque(text.parts(self._batch_bytes, ()), 0)
                    raise
            else:
                self._add(FORMATS[self._source.format](path), path)

    def _add(self, reader: Reader, path: Path) -> None:
        counts = collections.Counter(reader.schema.names)
        for name, count in counts.items():
            if count > 1:
                raise XGBoostError(f"{path} has {count} columns named {name!r}; rename them.")
        partitions = {k: v for k, v in self._source.partitions(path).items() if k not in counts}
        fields = {
            field.name: field
            for field in (*reader.schema, *(pa.field(name, pa.string()) for name in partitions))
            if self._wanted is None or field.name in self._wanted
        }
        if not self._files:
            self._schema = pa.schema(fields.values())
        names = self._schema.names
        found = _line_up(list(fields), names, path, self._source.files[0])
        spellings = dict(zip(names, found, strict=True))
        schema = pa.schema([fields[own].with_name(name) for name, own in spellings.items()])
        with blaming(f"{path} together with the files before it"):
            self._schema = pa.unify_schemas([self._schema, schema], promote_options="permissive")
        self._files.append(_File(reader, spellings, partitions))

    def _place(self, row: int) -> str:
        index = bisect.bisect_right(self._starts, row) - 1
        return f"data row {row - self._starts[index] + 1} of {self._source.files[index]}"

    def _parts(self, names: list[str]) -> Iterator[pa.Table]:
        n_rows = 0
        for index, path in enumerate(self._source.files):
            if index == len(self._files):
                self._open(path)
            if index == len(self._starts):
                self._starts.append(n_rows)
            reader, spellings, partitions = self._files[index]
            own = [spellings[name] for name in names]
            added = {name: partitions[name] for name in own if name in partitions}
            step = self._batch_bytes // (sum(len(value) + 4 for value in added.values()) or 1) + 1
            with self._source.unchanged(path), blaming(path):
                for read in reader.parts(self._batch_bytes, set(own).difference(added)):
                    n_rows += len(read)
                    for start in range(0, len(read), step):
                        part = read.slice(start, min(step, len(read) - start))
                        for name, value in added.items():
                            part = part.append_column(name, pa.repeat(value, len(part)))
                        yield part.select(own).rename_columns(names) if names else part
        if not n_rows:
            raise XGBoostError(f"{self._source.name} has no data rows.")

    def _read(self, names: list[str]) -> Iterator[pa.Table]:
        schema = pa.schema(map(self._schema.field, names))
        for parts in grouped(self._parts(names), self._batch_bytes):
            if any(part.schema != schema for part in parts):
                parts.insert(0, schema.empty_table())
            with blaming(self._source.name):
                table = pa.concat_tables(parts, promote_options="permissive") if names else parts[0]
            parts.clear()
            yield table.replace_schema_metadata() if names else table
            if self._batch_bytes < WHOLE:
                pa.default_memory_pool().release_unused()

    def _convert(self, table: pa.Table, shown: dict[str, Cells]) -> Loaded:
        with blaming(self._source.name):
            return Loaded(*_split_off_label(self._inference.convert(table, shown), self._source))

    def narrowed(self, names: list[str]) -> Iterator[Loaded]:
        options = self._source.options
        by_position = (options.label_column, options.weight_column) != (None, None)
        if self._only is not None or by_position or not options.header:
            return iter(self)
        return (self._convert(table, {}) for table in self._read(names))

    def __iter__(self) -> Iterator[Loaded]:
        if self._only is not None:
            return iter([self._only])
        return (self._convert(table, {}) for table in self._read(self._schema.names))


def _split_off_label(table: pa.Table, source: Source) -> tuple[pa.Table, Any, Any]:
    """The features, then the columns that `label_column` and `weight_column` count to.

    Without a header the features are then called f0, f1 and so on, as XGBoost's dumps call them.
    """
    options, taken = source.options, dict[str, Any]()
    positions = {"label_column": options.label_column, "weight_column": options.weight_column}
    for option, index in positions.items():
        if index is None:
            continue
        if index >= table.num_columns:
            raise XGBoostError(
                f"{option}={index}, but {source.name} has columns 0 to {table.num_columns - 1}."
            )
        with blaming(f"{option}={index} of {source.name} as numbers"):
            taken[option] = table[index].cast(pa.float64(), safe=False).to_numpy()
    kept = [index for index in range(table.num_columns) if index not in positions.values()]
    table = table.select(kept)
    if not options.header:
        table = table.rename_columns([f"f{index}" for index in range(len(kept))])
    return table, taken.get("label_column"), taken.get("weight_column")
