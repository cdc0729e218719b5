"""Keeps file actions on disk as memory-mapped Arrow, so that a table need not fit in memory.

A checkpoint or a large commit never changes, so it is decoded once, into an *entry* of the `Index`.
An entry is a folder of `Segment`s in log order, each a `FileBatch` with files beside it for what
has been derived from it. The index is only a cache: whatever goes wrong with it, the log is read
again, or its batches stay in memory.
"""
