"""The fault-and-soak program: it runs the real pipeline, harms it, and watches as a subscriber."""
