"""What an operator does, as plain functions that return values. Commands print those."""
