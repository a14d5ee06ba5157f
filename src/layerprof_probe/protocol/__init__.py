"""What layerprof and the probe say to each other."""
