"""The coordinator's half of each analysis. A Strategy sees totals, never rows."""
