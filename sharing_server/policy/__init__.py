"""The part of a table that one recipient may see, as a value."""
