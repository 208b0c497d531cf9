"""Summaries of each person's records in other tables, computed where those records lie."""
