"""Runs a network quickly: one interface, and a file for each back end."""
