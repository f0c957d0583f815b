"""One Arrow table from a source's files and partition folders.

Text is given its types only after the files are joined, so how the rows are divided among files
cannot change what a column is.
"""

import bisect
import collections
import itertools
from pathlib import Path
from typing import Any

import pyarrow as pa

from tallyboost.errors import XGBoostError
from tallyboost.tables.readers.columnar import read_arrow, read_parquet
from tallyboost.tables.readers.inference import infer_types
from tallyboost.tables.readers.names import Names, find_columns
from tallyboost.tables.readers.sources import Source, blaming


def _read_file(file: Path, source: Source) -> tuple[pa.Table, list[str]]:
    """The file's table, and which of its columns are still text to be given a type."""
    with blaming(file):
        if source.format == "csv":
            from tallyboost.tables.readers.delimited import read_cells

            table = read_cells(file, source.options)
        else:
            table = read_parquet(file) if source.format == "parquet" else read_arrow(file)
    for name, count in collections.Counter(table.column_names).items():
        if count > 1:
            raise XGBoostError(f"{file} has {count} columns named {name!r}; rename them.")
    untyped = table.column_names if source.format == "csv" else []
    for name, value in source.partitions(file).items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
            untyped.append(name)
    return table, untyped


def _line_up(table: pa.Table, names: list[str], file: Path, first: Path) -> pa.Table:
    found = find_columns(names, table.column_names, f"Unlike {first}, {file}")
    if extra := [name for name in table.column_names if name not in found]:
        raise XGBoostError(f"{file} has a column {extra[0]!r}, which {first} lacks.")
    return table.select(found).rename_columns(names)


def read_columns(source: Source, categorical: Names, wanted: Names | None) -> pa.Table:
    tables: list[pa.Table] = []
    for file in source.files:
        table, text_columns = _read_file(file, source)
        if wanted is not None:
            table = table.select([name for name in table.column_names if name in wanted])
        if not tables:
            schema, untyped = table.schema, text_columns
        else:
            table = _line_up(table, schema.names, file, source.files[0])
            with blaming(f"{file} together with the files before it"):
                schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        tables.append(table)
    starts = [0, *itertools.accumulate(map(len, tables))]
    if starts[-1] == 0:
        raise XGBoostError(f"{source.name} has no data rows.")

    def place(row: int) -> str:
        index = bisect.bisect_right(starts, row) - 1
        return f"data row {row - starts[index] + 1} of {source.files[index]}"

    with blaming(source.name):
        table = pa.concat_tables(tables, promote_options="permissive")
    untyped = [name for name in untyped if name in schema.names]
    typed = infer_types(table.select(untyped), categorical, source.options, place)
    if not typed:
        return table.replace_schema_metadata()
    return pa.table({name: typed.get(name, table[name]) for name in schema.names})


def split_off_label(table: pa.Table, source: Source) -> tuple[pa.Table, Any, Any]:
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
