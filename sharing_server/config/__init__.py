"""Typed settings, and the one loader that turns YAML files into them."""
