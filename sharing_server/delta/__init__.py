"""Reading a Delta table. Nothing here knows about sharing."""
