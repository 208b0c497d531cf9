"""The closed grammar of formulas and filters. Nothing here reads data."""
