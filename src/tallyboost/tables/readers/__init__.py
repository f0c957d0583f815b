"""Local Parquet, Arrow, CSV and LIBSVM files, read as tables."""

from tallyboost.tables.readers.loading import Loaded, read_table

__all__ = ["Loaded", "read_table"]
