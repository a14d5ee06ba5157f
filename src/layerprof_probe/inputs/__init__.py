"""A model's inputs: made up, given as arrays, or made from real examples."""
