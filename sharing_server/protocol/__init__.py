"""The Delta Sharing protocol, from request values to reply lines. No HTTP framework."""
