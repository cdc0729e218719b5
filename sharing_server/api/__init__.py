"""The HTTP face of the server. No table logic."""
