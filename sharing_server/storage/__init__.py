"""Where files live: locations, reading, cloud credentials and URL signing."""
