"""What the admin API stores, in SQLite or PostgreSQL. Its functions block."""
