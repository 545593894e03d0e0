"""Scores against frames that were withheld."""
