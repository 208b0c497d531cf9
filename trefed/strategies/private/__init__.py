"""Strategies under differential privacy: a few rounds, each of which spends a share of ε."""
