"""Removes what the server keeps of deleted rows, and searches for whatever still holds them."""
