"""Iceberg tables as Delta tables. A version is a snapshot or a schema change.

Section names in these modules are those of the Iceberg table specification.
"""
