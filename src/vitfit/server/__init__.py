"""The HTTP server, its page, and how it follows a registry."""
