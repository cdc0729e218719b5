"""Keeps released Python names working after they have moved, with a DeprecationWarning.

Only the package's own `__init__.py` imports this, so no alias lies in the real code.
"""
