"""Finds tables, by path or through a catalog, and keeps those that are open."""
