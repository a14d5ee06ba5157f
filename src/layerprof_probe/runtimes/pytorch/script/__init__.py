"""Finds and records the models that the user's own code runs."""
