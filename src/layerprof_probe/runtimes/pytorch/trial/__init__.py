"""What a trial changes in a PyTorch script, and what it keeps to check it by."""
