"""FLOPs and bytes from shapes, and the peaks of devices."""
