"""What admins are shown: listings that page and filter, and single objects."""
