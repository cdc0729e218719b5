"""Opens Parquet files, whether checkpoints or data."""
