"""Reads one Delta data file as the rows that it stands for. Everything here blocks.

Copies and `follow` both read through `DataFile`, so that they cannot disagree about a value.
"""
