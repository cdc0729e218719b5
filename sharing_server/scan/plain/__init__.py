"""A table as plain Parquet files with names, for the doors through which engines read.

Those doors hand out names, and are later asked for the bytes. A name follows from the log alone, so
any replica can find its file again, and it opens nothing by itself: each request for one is planned
anew, under the recipient's policy. Start with `snapshots.py`.
"""
