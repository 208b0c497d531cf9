"""A site's side of a run: its datasets, stored state and current turn."""
