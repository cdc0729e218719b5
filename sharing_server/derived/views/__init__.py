"""Views: tables whose rows some SQL computes from other tables, and that keep up with them."""
