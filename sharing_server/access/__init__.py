"""Who is calling, and which tables they get."""
