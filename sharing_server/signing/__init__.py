"""Turns the files of a scan into URLs, and a table's folder into credentials."""
