"""From a recording to frames, scores or weights, with nothing dropped."""
