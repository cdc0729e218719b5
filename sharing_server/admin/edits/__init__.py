"""Changes to what the database defines. Each works on a `Change`, within its transaction."""
