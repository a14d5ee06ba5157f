"""Arithmetic that several tables share."""
