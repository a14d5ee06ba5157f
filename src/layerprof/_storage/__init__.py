"""Files that layerprof writes."""
