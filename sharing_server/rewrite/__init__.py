"""Plain Parquet copies of the files that a client cannot read, or may not see whole."""
