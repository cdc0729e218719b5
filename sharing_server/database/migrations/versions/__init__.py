"""One script for each version of the format. A released one is never edited."""
