"""Pure functions from a recording to tables."""
