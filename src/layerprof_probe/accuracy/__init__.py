"""Looks at a model's values, to compare them with another's. None of this is ever timed."""
