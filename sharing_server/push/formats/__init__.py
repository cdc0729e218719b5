"""The formats in which a destination can have its tables."""
