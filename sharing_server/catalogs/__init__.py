"""Finds tables, by path or through Unity Catalog, and keeps those that are open."""
