"""The console's pages, on the admin port. They call the operations that the admin API calls."""
