"""Cameras for trying things out with no hardware."""
