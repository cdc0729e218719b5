"""The shares, schemas and tables that are on offer, whoever may read them."""
