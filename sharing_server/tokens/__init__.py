"""The secrets and signed tokens that this server issues."""
