"""What `tune` demands of a variant, what it found, and how that is put."""
