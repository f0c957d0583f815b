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
from tallyboost.tables.readers.cells import cast_or_none, first_uncastable
from tallyboost.tables.readers.sources import Source, blaming

BLOCK_CHARACTERS = 1 << 22
MOST_COLUMNS = 2**31 - 1


class Block(NamedTuple):
    label: NDArray[np.float64]
    weight: NDArray[np.float64]
    weighted: NDArray[np.bool_]  # the row states its weight
    qid: NDArray[np.uint64]  # of the rows that have one
    lengths: NDArray[np.int64]
    indexes: NDArray[np.int32]
    values: NDArray[np.float64]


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


def _blocks(file: Path) -> Iterator[Block]:
    with blaming(file), io.TextIOWrapper(pa.input_stream(str(file)), "utf-8-sig") as stream:
        first_line = 1
        while lines := stream.readlines(BLOCK_CHARACTERS):
            yield _parse(pa.array(lines, pa.string()), first_line, file)
            first_line += len(lines)


def read_libsvm(source: Source) -> tuple[Any, Any, Any, Any]:
    """A CSR matrix, labels, weights and query ids. By default, index 1 is the second column."""
    blocks = [block for file in source.files for block in _blocks(file)]
    if not any(len(block.label) for block in blocks):
        raise XGBoostError(f"{source.name} has no data rows.")
    whole = Block(*map(np.concatenate, zip(*blocks, strict=True)))
    if 0 < len(whole.qid) < len(whole.label):
        raise XGBoostError(
            f"{source.name} has a qid on {len(whole.qid)} of its {len(whole.label)} rows; "
            "give one on all or none."
        )
    indexes, mode = whole.indexes, source.options.indexing_mode
    if mode > 0 and not indexes.all():
        raise XGBoostError(f"{source.name} has the index 0, but indexing_mode={mode} starts at 1.")
    if mode != 0 and indexes.all():
        indexes -= 1
    matrix = scipy.sparse.csr_matrix(
        (whole.values, indexes, np.append(0, whole.lengths.cumsum())),
        shape=(len(whole.label), int(indexes.max(initial=-1)) + 1),
    )
    weight = whole.weight if whole.weighted.any() else None
    return matrix, whole.label, weight, whole.qid if len(whole.qid) else None
