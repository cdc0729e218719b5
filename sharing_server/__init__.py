"""A self-hosted Delta Sharing server. docs/architecture.md is the tour."""
