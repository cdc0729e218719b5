"""Sample tables and recipients for `sharing-server demo`."""
