"""PyTorch's memory: its tensors and graphs, and a step's allocations at several sizes."""
