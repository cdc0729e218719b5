"""Data skipping: rules files out by their partition values and statistics."""
