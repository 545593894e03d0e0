"""The networks and the shipped weights."""
