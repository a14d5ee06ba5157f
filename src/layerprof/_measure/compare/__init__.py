"""Runs two models on the same inputs, for their times and for their values."""
