"""What several runtimes have in common."""
