"""What an operator does, as functions that return values. Commands, API and pages show those."""
