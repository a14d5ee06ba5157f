"""Runs steps and times them."""
