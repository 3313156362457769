"""Turns a user's log-density into one function that gives value, score and curvature for a tile of datasets.

All handling of jaxprs is in this package.
"""
