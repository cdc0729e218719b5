"""Changes to what the database defines. Each works on an `AccessChange`, in its transaction."""
