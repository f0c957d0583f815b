"""LIBSVM text, `label[:weight] [qid:id] index:value ... # comment`, split in blocks by Arrow."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.batches import Loaded, grouped
from tallyboost.tables.readers.cells import cast_or_none, first_uncastable
from tallyboost.tables.readers.sources import Source, blaming

BLOCK_CHARACTERS = 1 << 22
BLOCKS_PER_BATCH = 8  # parsing a block takes many times its size
MOST_COLUMNS = 2**31 - 1


class Block(NamedTuple):
    label: NDArray[np.float64]
    weight: NDArray[np.float64]
    weighted: NDArray[np.bool_]  # the row states its weight
    qid: NDArray[np.uint64]  # of the rows that have one
    lengths: NDArray[np.int64]
    indexes: NDArray[np.int32]
    values: NDArray[np.float64]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def _parse(lines: pa.Array, first_line: int, file: Path) -> Block:
    lines = pc.ascii_trim_whitespace(pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0))
    filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
    rows = pc.ascii_split_whitespace(lines.take(filled))
    words, starts = rows.flatten(), rows.offsets.to_numpy().astype(np.int64)

    def refuse(word: Any, why: str) -> NoReturn:
        line = first_line + filled[np.searchsorted(starts, word, "right") - 1]
        raise XGBoostError(f"Line {line} of {file} has {words[int(word)].as_py()[:80]!r}, {why}.")

    names_query = pc.starts_with(words, "qid:")
    queries = np.flatnonzero(names_query.to_numpy(zero_copy_only=False))
    if not (in_place := np.isin(queries, starts + 1)).all():
        refuse(queries[in_place.argmin()], "but a query id must follow the label")
    ids = pc.utf8_slice_codeunits(words.take(queries), len("qid:"))
    if (qid := cast_or_none(ids, pa.uint64())) is None:
        refuse(queries[first_uncastable(ids, pa.uint64())], "but a query id is a whole number")
    if len(queries):
        words, starts = words.filter(pc.invert(names_query)), starts - queries.searchsorted(starts)
    halves = pc.split_pattern(words, ":", max_splits=1)
    text, lefts = halves.flatten(), halves.offsets.to_numpy()
    if (numbers := cast_or_none(text, pa.float64())) is None:
        word = np.searchsorted(lefts, first_uncastable(text, pa.float64()), "right") - 1
        refuse(word, "but LIBSVM lines are numbers: label index:value index:value")
    numbers, paired, heads = numbers.to_numpy(), np.diff(lefts) == 2, starts[:-1]
    entries = np.delete(np.arange(len(words)), heads)
    indexes = numbers[lefts[entries]]
    valid = paired[entries] & (indexes >= 0) & (indexes < MOST_COLUMNS)
    valid &= indexes == np.floor(indexes)
    if not valid.all():
        refuse(entries[valid.argmin()], "which is not index:value with a whole index below 2^31")
    lengths, indexes = np.diff(starts) - 1, indexes.astype(np.int32)
    keys = np.repeat(np.arange(len(heads)) << 31, lengths) + indexes
    if (np.diff(keys) <= 0).any():
        order = np.argsort(keys, kind="stable")
        keys, entries, indexes = keys[order], entries[order], indexes[order]
        if (repeated := np.diff(keys) == 0).any():
            refuse(entries[repeated.argmax() + 1], "an index that it already has")
    weight = np.where(paired[heads], numbers[lefts[heads + 1] - 1], 1.0)
    values = numbers[lefts[entries] + 1]
    label = numbers[lefts[heads]]
    return Block(label, weight, paired[heads], qid.to_numpy(), lengths, indexes, values)


def _blocks(source: Source, n_characters: int) -> Iterator[Block]:
    for file in source.files:
        with (
            source.unchanged(file),
            blaming(file),
            io.TextIOWrapper(pa.input_stream(str(file)), "utf-8-sig") as stream,
        ):
            first_line = 1
            while lines := stream.readlines(n_characters):
                if len((block := _parse(pa.array(lines, pa.string()), first_line, file)).label):
                    yield block
                first_line += len(lines)


class LibsvmBatches:
    """CSR matrices of one width. By default, index 1 is the second column."""

    def __init__(self, source: Source, batch_bytes: int) -> None:
        self._source, self._batch_bytes = source, batch_bytes
        n_rows = n_queries = width = 0
        has_zero = self._has_weights = False
        for batch in self._read():
            self._only = None if n_rows else batch
            n_rows, n_queries = n_rows + len(batch.label), n_queries + len(batch.qid)
            width = max(width, int(batch.indexes.max(initial=-1)) + 1)
            has_zero |= not batch.indexes.all()
            self._has_weights |= bool(batch.weighted.any())
        if not n_rows:
            raise XGBoostError(f"{source.name} has no data rows.")
        if 0 < n_queries < n_rows:
            raise XGBoostError(
                f"{source.name} has a qid on {n_queries} of its {n_rows} rows; "
                "give one on all or none."
            )
        if (mode := source.options.indexing_mode) > 0 and has_zero:
            raise XGBoostError(
                f"{source.name} has the index 0, but indexing_mode={mode} starts at 1."
            )
        self._first_index = int(mode != 0 and not has_zero)
        self._width = max(width - self._first_index, 0)

    def _read(self) -> Iterator[Block]:
        size = min(BLOCK_CHARACTERS, self._batch_bytes // BLOCKS_PER_BATCH + 1)
        for blocks in grouped(_blocks(self._source, size), self._batch_bytes):
            batch = Block(*map(np.concatenate, zip(*blocks, strict=True)))
            blocks.clear()
            yield batch

    def narrowed(self, names: list[str]) -> Iterator[Loaded]:
        return iter(self)

    def __iter__(self) -> Iterator[Loaded]:
        for batch in self._read() if self._only is None else [self._only]:
            indexes = batch.indexes - 1 if self._first_index else batch.indexes
            matrix = scipy.sparse.csr_matrix(
                (batch.values, indexes, np.append(0, batch.lengths.cumsum())),
                shape=(len(batch.label), self._width),
            )
            weight = batch.weight if self._has_weights else None
            yield Loaded(matrix, batch.label, weight, batch.qid if len(batch.qid) else None)
