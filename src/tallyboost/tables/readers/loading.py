"""Hands a source's files to the reader of their format, imported only then."""

import os
from collections.abc import Collection
from pathlib import Path

from tallyboost import extras
from tallyboost.tables.readers.batches import WHOLE, Batches, Loaded
from tallyboost.tables.readers.names import Names
from tallyboost.tables.readers.sources import COMPRESSED, blaming, find_source

TEXT_GROWTH = 6  # bytes of memory while reading, for each byte of text
LEAST_COMPRESSION, PROBE_BYTES = 8, 1 << 22
MOST_SAMPLED = 16  # files whose contents `size_of` looks at


def stream_table(
    source: str | os.PathLike[str],
    batch_bytes: int,
    *,
    categorical: Collection[str] = (),
    columns: Collection[str] | None = None,
) -> Batches:
    """Reads a file, glob or folder, which may be followed by options such as `?format=libsvm`.

    The result can be iterated many times. Each batch has some rows, about `batch_bytes` of them,
    and the same columns and types. Text is read through once first, so it is refused here.

    CSV and partition columns named in `categorical` are text whatever they look like. If
    `columns` is given, the others are left out, so nothing in them can be refused. Names in either
    that the files lack are ignored, and so is their letter case.
    """
    found = find_source(source)
    extras.require("pyarrow", f"Reading {found.name}", "files")
    if found.format == "libsvm":
        from tallyboost.tables.readers.libsvm import LibsvmBatches

        return LibsvmBatches(found, batch_bytes)
    if found.format == "csv":
        extras.require("duckdb", f"Reading {found.name}", "files")
    from tallyboost.tables.readers.assembly import TableBatches

    named = columns is not None and found.options.header
    text = Names([*categorical, *filter(None, found.options.categorical.split(","))])
    return TableBatches(found, batch_bytes, text, Names(columns or ()) if named else None)


def read_table(
    source: str | os.PathLike[str],
    *,
    categorical: Collection[str] = (),
    columns: Collection[str] | None = None,
) -> Loaded:
    """`stream_table` in one batch."""
    [whole] = stream_table(source, WHOLE, categorical=categorical, columns=columns)
    return whole


def _compression(file: Path) -> int:
    """Tables of mostly zeros shrink far more than others."""
    import pyarrow as pa

    with blaming(file), pa.OSFile(str(file)) as raw:
        codec = pa.Codec.detect(file.name.lower()).name
        with pa.CompressedInputStream(raw, codec) as text:
            return max(len(text.read(PROBE_BYTES)) // (raw.tell() or 1) + 1, LEAST_COMPRESSION)


def size_of(source: str | os.PathLike[str]) -> int:
    """A cheap and generous estimate of the bytes that `read_table` would take."""
    found = find_source(source)
    sizes = {file: size for file, (size, _) in found.stamps.items()}
    extras.require("pyarrow", f"Reading {found.name}", "files")
    if found.format in ("csv", "libsvm"):
        packed = [file for file in sizes if file.suffix.lower() in COMPRESSED]
        ratio = _compression(max(packed, key=sizes.__getitem__)) if packed else 1
        return TEXT_GROWTH * (sum(sizes.values()) + (ratio - 1) * sum(sizes[f] for f in packed))
    from tallyboost.tables.readers.columnar import FORMATS

    sample = sorted(sizes, key=sizes.__getitem__, reverse=True)[:: len(sizes) // MOST_SAMPLED + 1]
    decoded = 0
    for file in sample:
        with blaming(file):
            n_rows, n_bytes = FORMATS[found.format](file).measure()
        decoded += n_bytes + n_rows * sum(len(v) + 12 for v in found.partitions(file).values())
    return 2 * decoded * sum(sizes.values()) // sum(sizes[file] for file in sample)
