"""One clock and one pixel grid for frames and events, and the pairs made on them."""
