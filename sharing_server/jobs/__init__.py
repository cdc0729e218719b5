"""Work on tables between requests, and who does it."""
