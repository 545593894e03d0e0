"""Recordings: one file per format, behind one interface."""
