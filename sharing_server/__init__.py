"""A self-hosted Delta Sharing server. docs/architecture.md is the tour."""

from sharing_server.compat.importing import install

install()
