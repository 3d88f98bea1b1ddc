"""CSV, TSV, Parquet and data frames. Only this package imports pyarrow."""
