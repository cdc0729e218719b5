"""File actions (add, remove and cdc) as Arrow columns, with their paths and deletion vectors."""
