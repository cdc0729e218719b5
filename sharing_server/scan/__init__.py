"""Turns a grant, a `ScanSpec` and a `Reader` into the files that the recipient may have.

This is the only source of files, and it knows no wire format. Start at `planner.py`.
"""
