"""What a change of access does, and to whom. `compare.consequences_of` is the way in."""
