"""Flower apps, and the engines that run them."""
