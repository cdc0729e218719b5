"""A scan's rows as one file to download: CSV, Parquet or XLSX."""
