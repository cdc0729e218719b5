"""Per-file statistics: reading them, converting them, and stripping those of dropped columns."""
