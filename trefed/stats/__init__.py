"""Maths that sites and the coordinator share."""
