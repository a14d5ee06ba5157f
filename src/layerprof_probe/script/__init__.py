"""Records steps that the user's own code runs: a script, a `with` block, or a function."""
