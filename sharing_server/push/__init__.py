"""Webhooks and destinations: the doors through which the server itself calls and delivers."""
