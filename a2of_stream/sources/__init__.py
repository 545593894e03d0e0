"""Cameras, the simulator and recordings. Nothing here imports torch."""
