"""Writes Delta tables that any reader can read: their schemas, statistics and logs."""
