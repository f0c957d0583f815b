"""Local Parquet, Arrow, CSV and LIBSVM files, read as tables, whole or in batches."""

from tallyboost.tables.readers.batches import Loaded
from tallyboost.tables.readers.loading import read_table, size_of, stream_table

__all__ = ["Loaded", "read_table", "size_of", "stream_table"]
