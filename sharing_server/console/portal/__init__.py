"""The portal's pages, on the public port. They get tables through the recipient, as doors do."""
