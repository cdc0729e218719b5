"""The functions of one row that a view may call. Each module has a table of them, by name."""
