"""Sample tables for `sharing-server demo`."""
