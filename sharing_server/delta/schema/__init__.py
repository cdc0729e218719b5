"""A table's columns and their types."""
