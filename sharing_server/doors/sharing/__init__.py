"""The Delta Sharing wire format: turns requests into scans, and scans into lines. No aiohttp."""
