"""The wire formats through which recipients read. None decides anything about access."""
