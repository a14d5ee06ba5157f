"""Runs the probe, and reads what it recorded."""
