"""People's tables: CSV, TSV and .npy files."""

from seesae_apps.tables.reading import find_column, numbers, numeric_columns, read_table

__all__ = ["find_column", "numbers", "numeric_columns", "read_table"]
