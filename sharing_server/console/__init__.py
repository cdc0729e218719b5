"""Web pages: the console for providers, and the portal for recipients."""
