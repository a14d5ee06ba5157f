"""Tries variants of a model, and hands back the fastest that is still right."""
