"""Objectives, their maxima and their expectations, in pure JAX. Nothing here knows of names, files or devices."""
