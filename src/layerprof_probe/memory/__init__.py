"""Finds who holds a process's memory, by the user's own names, and where it grows."""
