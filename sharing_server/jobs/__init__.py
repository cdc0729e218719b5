"""Work on tables between requests: loading them, and making and removing their copies."""
