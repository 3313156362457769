"""Turns whatever the user brings into a checked batch of numeric columns."""
