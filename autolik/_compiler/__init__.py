"""Turns a user's function into a graph, repairs it, and differentiates it for one observation.

`tracing` and `columns` make the `graph`. `precision`, `indices`, `repairs`, `exactness`, `extremes` and `branches` make
it safe to differentiate. `entries`, `statistics`, `predictors`, `tuned` and `speedups` make its derivatives fast.
"""
