"""Folders of Parquet files as tables. A version is a listing that differed."""
