"""The commands, which wire everything else together."""
