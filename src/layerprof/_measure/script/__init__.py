"""Records the user's own code: a script, a block, or a function."""
