"""A read-only S3 bucket in which each shared table is a Delta table, computed from its scan."""
