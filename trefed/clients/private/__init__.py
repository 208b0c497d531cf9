"""Clients under differential privacy. No step here may fail, or refuse, because of the data."""
