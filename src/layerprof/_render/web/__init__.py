"""The web report. Python makes pages out of blocks; the browser only sorts, filters and draws them."""
