"""Draws tables. It computes no figure of its own."""
