"""Ties events together: children to parents, kernels to launches, everything to layers and steps."""
