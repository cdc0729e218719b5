"""Writes a Delta log for what has none: an Iceberg table, a folder of Parquet files, a view.

Policies, streams and doors then read that log as they do any other.
"""
