"""A grid of measurements, each saved as an ordinary profile."""
