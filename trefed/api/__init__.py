"""The Python interface for researchers."""
