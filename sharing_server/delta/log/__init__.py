"""The files in `_delta_log`: listing them, parsing commits and checkpoints, and replaying them."""
