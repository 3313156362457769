"""Fits a model with latent parameters. Its likelihood is an objective like any other, so this is only what surrounds
the search: a `start`, the `fit` with enough nodes, its `completion`, and the results for the `levels`.
"""
