"""The stores of recipients, reached only with their own credentials and through the guard."""
