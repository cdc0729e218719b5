"""A shared table as an Iceberg table of format version 2, computed from its scan."""
